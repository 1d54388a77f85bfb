// The products that each library implements. reference/matmul.py defines them.
#pragma once

#include <vector>

#include "common/options.h"
#include "common/tensor.h"

namespace pyg {

// Row r of the segments is row `index[r]` of a matrix that has an index.
void segment_matmul(const Options& options, Tensor x, Tensor ptr, Tensor weight, Tensor bias,
                    Tensor out, Tensor x_index, Tensor out_index);
void segment_outer(const Options& options, Tensor a, Tensor ptr, Tensor b, Tensor out, Tensor sums,
                   Tensor a_index, Tensor b_index);

// One product of a list: out = left @ right + row, or out = transpose(left) @ right and row = the
// column sums of right. `row` may be absent.
struct Pair {
  Tensor left, right, out, row;
};

void grouped_matmul(const Options& options, const std::vector<Pair>& pairs);
void grouped_outer(const Options& options, const std::vector<Pair>& pairs);

}  // namespace pyg
