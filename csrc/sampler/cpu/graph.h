// The caller's graph, checked as it is read, so that no call has to scan all of it.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/check.h"
#include "common/export.h"
#include "sampler/indices.h"

namespace pyg::sampler {

// An argument that knows its name, and its op's, for the sake of errors.
class Named {
 public:
  explicit Named(ArgumentReader& reader) : name_(reader.read<std::string_view>()) {}

  // Parts go by value, or the hot loops would have to keep them in memory.
  template <class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(Parts... problem) const {
    fail(name_, ' ', problem...);
  }

  void check_covers(int64_t node, int64_t covered) const {
    if (is_outside(node, covered)) {
      refuse("must cover node ", node, ", but it covers only ", covered, " nodes");
    }
  }

 private:
  std::string_view name_;
};

struct Vector : Named, Indices {
  explicit Vector(ArgumentReader& reader) : Named(reader), Indices(reader) {}

  // Entry i, which must name one of `num_nodes` nodes.
  int64_t node_id(int64_t i, int64_t num_nodes) const {
    const int64_t id = (*this)[i];
    if (is_outside(id, num_nodes)) {
      refuse("must hold node ids in [0, ", num_nodes, "), but it holds ", id);
    }
    return id;
  }

  // The edges of a node, if this holds offsets.
  Range edges(int64_t node, int64_t num_edges) const {
    check_covers(node, size() - 1);
    const int64_t start = (*this)[node], end = (*this)[node + 1];
    if (start < 0 || end < start || end > num_edges) {
      refuse("must be non-decreasing from 0 to the number of edges (", num_edges,
             "), but it gives node ", node, " the edges from ", start, " to ", end);
    }
    return {start, end - start};
  }
};

struct Graph {
  Vector rowptr, col;
  int64_t num_targets;

  explicit Graph(ArgumentReader& reader)
      : rowptr(reader), col(reader), num_targets(reader.read<int64_t>()) {}

  Range edges(int64_t node) const { return rowptr.edges(node, col.size()); }
  int64_t target(int64_t edge) const { return col.node_id(edge, num_targets); }
};

}  // namespace pyg::sampler
