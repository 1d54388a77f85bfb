// The segment products for matrices that consist of the blocks on their diagonal. Those have shape
// [types, blocks, depth, width]. reference/blocks.py defines them.
#pragma once

#include "common/options.h"
#include "common/tensor.h"

namespace pyg {

// Row r of the segments is row `index[r]` of a matrix that has an index. `ptr` is valid.
void block_matmul(const Options& options, Tensor x, Tensor ptr, Tensor weight, Tensor out,
                  Tensor x_index);
void block_outer(const Options& options, Tensor a, Tensor ptr, Tensor b, Tensor out,
                 Tensor b_index);

// Each library's kernels for small blocks, which take all blocks of a row at once. They return
// false for blocks that are large enough to be products of their own. No side of a block is 0.
bool small_block_matmul(const Options& options, Tensor x, Tensor ptr, Tensor weight, Tensor out,
                        Tensor x_index);
bool small_block_outer(const Options& options, Tensor a, Tensor ptr, Tensor b, Tensor out,
                       Tensor b_index);

}  // namespace pyg
