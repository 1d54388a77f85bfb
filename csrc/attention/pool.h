// Attention on rows that all heads share. protocols/attention.py defines its kernels.
//
// Those rows come in parts, which count as laid end to end. What has heads is
// [groups, heads, width].
#pragma once

#include "common/export.h"

namespace pyg::attention {

// Gives an edge the sum over the heads of weights[edge, head] * rows[group[edge], head].
struct Mixture {
  Tensor weights, rows, group;

  explicit Mixture(ArgumentReader& reader)
      : weights(reader.read<Tensor>()), rows(reader.read<Tensor>()), group(reader.read<Tensor>()) {}
};

}  // namespace pyg::attention
