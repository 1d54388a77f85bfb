// Hands each edge of a plan what its pair knows.
#pragma once

#include <cstdint>

#include "common/portable.h"
#include "common/tensor.h"

namespace pyg::relational {

// `C` is the type of sums.
template <class C>
struct DescribeEdges {
  const int32_t *pair_ptr, *pair_of, *relation_ptr, *destination_of;
  int32_t edges, relations;
  const C* factors;  // May be null.
  bool is_mean;

  int32_t *destination, *relation;
  int32_t* edge_ptr;  // The edges of each relation.
  C* weights;         // Null if all would be 1.

  // Up to and including `relations`.
  PYG_PORTABLE void start_relation(int64_t r) const { edge_ptr[r] = pair_ptr[relation_ptr[r]]; }

  PYG_PORTABLE void describe(int64_t edge, int32_t its_relation) const {
    const int32_t pair = pair_of[edge];
    destination[edge] = destination_of[pair];
    relation[edge] = its_relation;
    if (!weights) return;
    const C factor = factors ? factors[edge] : 1;
    weights[edge] = is_mean ? factor / (pair_ptr[pair + 1] - pair_ptr[pair]) : factor;
  }
};

// For all relations and edges, on the device of `like`.
template <class C>
void describe_edges(const DescribeEdges<C>& step, Tensor like);

}  // namespace pyg::relational
