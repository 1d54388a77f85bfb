#pragma once

#include <pyg_lib/copy.cuh>

#include "matmul/cuda/mainloop/tiling.cuh"

namespace pyg::matmul {

// 16 extents x 32 bytes of depth, spread over a warp as `mma.sync` wants them: one fragment of A,
// or two of B.
struct Fragment {
  uint32_t registers[4];

  template <class Function>
  __device__ Fragment map(Function function) const {
    return {function(registers[0]), function(registers[1]), function(registers[2]),
            function(registers[3])};
  }
};

enum class Operand { kA, kB };

// Loads the fragment at (`warp_extent` + `extent`, `depth`).
template <Operand kOperand, class Slice>
__device__ __forceinline__ Fragment load_fragment(const typename Slice::Element* slice,
                                                  int warp_extent, int extent, int depth) {
  constexpr int kElementBytes = sizeof(typename Slice::Element);
  // Register i holds one half of the extents and one half of the depths.
  const auto extent_half = [](int i) { return kOperand == Operand::kA ? i % 2 : i / 2; };
  const auto depth_half = [](int i) { return kOperand == Operand::kA ? i / 2 : i % 2; };
  Fragment fragment;
  if constexpr (Slice::kDepthMajor || kElementBytes == 2) {
    const int matrix = lane() / 8, row = lane() % 8;
    const unsigned origin =
        Slice::offset(warp_extent + extent_half(matrix) * 8 + (Slice::kDepthMajor ? row : 0),
                      depth_half(matrix) * (16 / kElementBytes) + (Slice::kDepthMajor ? 0 : row));
    load_matrices<!Slice::kDepthMajor>(fragment.registers,
                                       slice + Slice::shifted(origin, extent, depth));
  } else {
    // `ldmatrix` cannot transpose floats. A plain load takes 32 bytes from each of four rows, which
    // must fall into different banks: neighbouring rows do in a swizzle of 32 bytes. In one of 16
    // every other row does, and a sum may take its terms in that order if both operands agree.
    constexpr bool kAlternates = Slice::Tile::kUnit == 4;
    const unsigned origin =
        Slice::offset(warp_extent + lane() / 4, lane() % 4 * (kAlternates ? 2 : 1));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment.registers[i] = __float_as_uint(slice[Slice::shifted(
          origin, extent + extent_half(i) * 8, depth + depth_half(i) * (kAlternates ? 1 : 4))]);
    }
  }
  return fragment;
}

}  // namespace pyg::matmul
