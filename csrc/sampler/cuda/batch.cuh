// The steps that write a finished sample by type. Each type's rows may end in padding.
#pragma once

#include <cstdint>

#include "sampler/cuda/sample.cuh"

namespace pyg::sampler {

// Where the rows of each type start, and where the last end.
struct Rows {
  const int64_t* start;
  int32_t types;

  __device__ int64_t total() const { return start[types]; }
  __device__ int64_t size(int type) const { return start[type + 1] - start[type]; }
  __device__ int type_of(int64_t row) const {
    return partition_point(types, [&](int64_t type) { return start[type + 1] <= row; });
  }
};

// Item `i` of `count` ranges laid end to end, or -1 beyond them.
template <class RangeAt>
__device__ int64_t item_among(int count, int64_t i, RangeAt range_at) {
  for (int part = 0; part < count; ++part) {
    const Range range = range_at(part);
    if (i < range.count) return range.start + i;
    i -= range.count;
  }
  return -1;
}

struct WriteNodes : Sample {
  Rows rows;
  int64_t *ids, *subgraphs;  // The second may be null.
  int64_t stride;

  __device__ int64_t count() const { return rows.total(); }

  __device__ void operator()(int64_t row) const {
    const int type = rows.type_of(row);
    const int64_t node = item_among(graph.hops + 1, row - rows.start[type],
                                    [&](int layer) { return nodes_in(layer, type); });
    const uint64_t key = node < 0 ? 0 : node_keys[node];
    ids[row * stride] = keying.node(key);
    if (subgraphs) subgraphs[row * stride] = keying.subgraph(key);
  }
};

// A relation's part of `index` has the positions of its targets, and then those of its sources.
struct WriteEdges : Sample {
  Rows node_rows, rows;
  int64_t *index, *ids;

  __device__ int64_t count() const { return rows.total(); }

  __device__ void operator()(int64_t row) const {
    const int type = rows.type_of(row);
    const Relation& relation = graph.table[type];
    const int64_t entry = item_among(graph.hops, row - rows.start[type],
                                     [&](int hop) { return entries_in(hop, relation.turn); });
    int64_t &target = index[rows.start[type] + row], &source = index[rows.start[type + 1] + row];
    if (entry < 0) {
      target = node_rows.size(relation.target) - 1;
      source = node_rows.size(relation.source) - 1;
      ids[row] = 0;
    } else {
      target = position_of(nodes_before[slots[slot_of[entry]]], relation.target);
      source = entries[entry].source;
      ids[row] = relation.order ? relation.order[edges[entry]] : edges[entry];
    }
  }
};

}  // namespace pyg::sampler
