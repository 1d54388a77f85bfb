// Each library implements these reductions over gathered rows. reference/segment.py defines them.
#pragma once

#include "common/options.h"
#include "common/tensor.h"

namespace pyg {

// For offsets that are known to be valid.
void gather_sum(const Options& options, Tensor x, Tensor ptr, Tensor index, Tensor weights,
                bool is_mean, Tensor divisor_ptr, Tensor out);
void gather_dot(const Options& options, Tensor a, Tensor a_index, Tensor b, Tensor b_index,
                Tensor divisor_ptr, Tensor out);
void segment_softmax(const Options& options, Tensor x, Tensor ptr, Tensor index, Tensor out);

}  // namespace pyg
