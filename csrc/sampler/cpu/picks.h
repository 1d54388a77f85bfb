#pragma once

#include <cstdint>
#include <vector>

#include "sampler/cpu/buffer.h"
#include "sampler/cpu/graph.h"

namespace pyg::sampler {

// The edges that a hop follows. Its node number i owns those from `offsets[i]` to `offsets[i + 1]`.
struct Picks {
  explicit Picks(int64_t nodes) : offsets(nodes + 1, 0) {}

  int64_t nodes() const { return offsets.size() - 1; }
  int64_t size() const { return offsets.back(); }
  int64_t quota(int64_t i) const { return offsets[i + 1] - offsets[i]; }

  Buffer<int64_t> offsets;
  Buffer<int64_t> edges;
  Buffer<uint64_t> targets;  // Keys at first, and positions once they are numbered.
};

// The edges among sampled nodes. Their number is known only once they are found, so they stay in
// the blocks in which threads found them.
struct Induced {
  struct Edge {
    int64_t id, target;  // The target is a position.
  };
  struct Row {
    const Edge *first, *last;

    const Edge* begin() const { return first; }
    const Edge* end() const { return last; }
  };

  std::vector<std::vector<Edge>> blocks;
  Buffer<Row> rows;  // The edges of each source.
};

// Turns the quota of each node i, held in `offsets[i + 1]`, into offsets. `source` takes the blame
// if no memory could hold that many edges.
inline void add_up_quotas(Buffer<int64_t>& offsets, const Named& source) {
  constexpr int64_t kMostEdges = int64_t{1} << 40;
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] > kMostEdges - offsets[i - 1]) {
      source.refuse("would yield a sample of more than ", kMostEdges, " edges");
    }
    offsets[i] += offsets[i - 1];
  }
}

}  // namespace pyg::sampler
