// The products of gathered rows that each library implements. reference/triples.py defines them.
#pragma once

#include "common/options.h"
#include "common/tensor.h"

namespace pyg {

// Rows that a vector of int32 picks, one for each edge. Both may be absent.
struct Picked {
  Tensor rows, ids;

  Picked(Tensor rows, Tensor ids) : rows(rows), ids(ids) {}
  explicit Picked(ArgumentReader& reader)
      : rows(reader.read<Tensor>()), ids(reader.read<Tensor>()) {}
};

// out[s] = the sum of weights[e] * a[e] * b[e] over the edges e that `order` lists in segment s.
// The weights, `b` and `order` may be absent.
void sum_in_order(const Options& options, Tensor weights, Picked a, Picked b, Tensor ptr,
                  Tensor order, Tensor out);

// The same over the edges whose entry of `ids` is s.
void sum_by_id(const Options& options, Tensor weights, Picked a, Picked b, Tensor ids, Tensor out);

}  // namespace pyg
