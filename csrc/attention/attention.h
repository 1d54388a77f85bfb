// What both libraries' attention kernels share. protocols/attention.py defines them.
//
// A node is one row: its heads side by side. A sorted edge has a number for each head, in the type
// of sums, and such matrices are contiguous.
#pragma once

#include "common/export.h"
#include "common/options.h"
#include "common/portable.h"

namespace pyg::attention {

// The edges of each node at one end.
struct Walk {
  Tensor ptr;
  Tensor other;  // The node at each entry's other end.
  Tensor edge;   // Each entry's place among the sorted edges. If absent, that is its own.

  explicit Walk(ArgumentReader& reader)
      : ptr(reader.read<Tensor>()), other(reader.read<Tensor>()), edge(reader.read<Tensor>()) {}
};

// The vector of a leaky score. With `relation`, there is one for each relation, and that names the
// relation of each node at one end of the edges.
struct Att {
  Tensor vectors, relation;

  Att() = default;
  explicit Att(ArgumentReader& reader)
      : vectors(reader.read<Tensor>()), relation(reader.read<Tensor>()) {}
};

// The same as kernels read it.
template <class C>
struct Atts {
  const C* vectors;
  const int32_t* relation;
  int64_t width;

  explicit Atts(const Att& att)
      : vectors(att.vectors.data<C>()),
        relation(att.relation.data<int32_t>()),
        width(relation ? att.vectors.size(1) * att.vectors.size(2) : 0) {}

  PYG_PORTABLE const C* of(int64_t node) const {
    return relation ? vectors + relation[node] * width : vectors;
  }
};

// `value` times the slope of a leaky ReLU at `inner`. At 0, that is the lower one, as in torch.
template <class C>
PYG_PORTABLE C times_slope(C value, C inner, C slope) {
  return inner > 0 ? value : value * slope;
}

// With `att`, each score is att · leaky_relu(key + query), and else key · query.
void edge_scores(const Options& options, Tensor key, Tensor source, Tensor query, Tensor group,
                 Att att, double slope, Tensor out);

}  // namespace pyg::attention
