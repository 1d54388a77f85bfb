// `wgmma` reads floats only with their depth contiguous, and 3xTF32 also needs their low halves.
// Weights are packed so ahead of time. The rows of a weight gradient pass just once, so each slice
// is turned and split in shared memory.
#pragma once

#include <cutlass/array.h>

#include "matmul/cuda/mainloop/shared_tile.cuh"

namespace pyg::matmul {

// A warpgroup copies the extent-major slice `from` into the depth-major `to`. With two parts, the
// low halves follow it. Each thread takes a square of four columns and four depths at a time.
template <class From, class To, int kParts>
__device__ __forceinline__ void turn_slice(const float* from, float* to) {
  static_assert(From::Tile::kRows == 32 && To::Tile::kPanel == 32);
  using Four = cutlass::AlignedArray<uint32_t, 4>;
  // Eight neighbouring squares then cover all banks, both as they read and as they write.
  const unsigned square = threadIdx.x % 128;
  const unsigned column = (square % 8 + square / 64 * 8) * 4;
  const unsigned unit = (square % 8 / 2) ^ (square / 8 % 8);
  // A unit takes every other depth, as `load_fragment` does for the other operand.
  const unsigned source = From::offset(column, unit / 2 * 8 + unit % 2);
  const unsigned target = To::offset(column, 4 * unit);
  // All loads come first, since the compiler moves none past a store.
  constexpr int kSquares = From::Tile::kColumns / 64;
  Four rows[kSquares][4];
#pragma unroll
  for (int k = 0; k < kSquares; ++k) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[k][i] = *reinterpret_cast<const Four*>(from + From::shifted(source, 64 * k, 2 * i));
    }
  }
#pragma unroll
  for (int k = 0; k < kSquares; ++k) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      Four high, low;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        high[i] = rows[k][i][j];
        low[i] = low_half_for_tf32(high[i]);
      }
      float* const at = to + To::shifted(target, 64 * k + j, 0);
      *reinterpret_cast<Four*>(at) = high;
      if constexpr (kParts == 2) *reinterpret_cast<Four*>(at + To::Tile::kSize) = low;
    }
  }
}

}  // namespace pyg::matmul
