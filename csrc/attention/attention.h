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

// `value` times the slope of a leaky ReLU at `inner`. At 0, that is the lower one, as in torch.
template <class C>
PYG_PORTABLE C times_slope(C value, C inner, C slope) {
  return inner > 0 ? value : value * slope;
}

// With `att`, each score is att · leaky_relu(key + query), and else key · query.
void edge_scores(const Options& options, Tensor key, Tensor source, Tensor query, Tensor group,
                 Tensor att, double slope, Tensor out);

}  // namespace pyg::attention
