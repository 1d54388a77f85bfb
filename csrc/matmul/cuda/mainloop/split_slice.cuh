// `wgmma` reads floats only with their depth contiguous, and 3xTF32 also needs their low halves.
// Weights are packed so ahead of time. The rows of a weight gradient pass just once, so each slice
// is turned and split in shared memory.
#pragma once

#include <cutlass/array.h>

#include "matmul/cuda/mainloop/shared_tile.cuh"

namespace pyg::matmul {

// From the extent-major slice `from` into the depth-major `to`, which the low halves follow. Each
// `part` is a square of four columns and four depths.
template <class From, class To>
__device__ __forceinline__ void split_square(const float* from, float* to, unsigned part) {
  static_assert(From::Tile::kRows == 32 && To::Tile::kPanel == 32);
  using Four = cutlass::AlignedArray<uint32_t, 4>;
  // Eight neighbouring parts then cover all banks, both as they read and as they write.
  const unsigned column = (part % 8 + part / 64 * 8) * 4, unit = (part % 8 / 2) ^ (part / 8 % 8);
  // A unit takes every other depth, as `load_fragment` does for the other operand.
  const unsigned source = From::offset(column, unit / 2 * 8 + unit % 2);
  const unsigned target = To::offset(column, 4 * unit);
  Four rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    rows[i] = *reinterpret_cast<const Four*>(from + From::shifted(source, 0, 2 * i));
  }
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    Four high, low;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = rows[i][j];
      low[i] = low_half_for_tf32(rows[i][j]);
    }
    float* const at = to + To::shifted(target, j, 0);
    *reinterpret_cast<Four*>(at) = high;
    *reinterpret_cast<Four*>(at + To::Tile::kSize) = low;
  }
}

}  // namespace pyg::matmul
