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

// Register i of a fragment holds one half of its extents and one half of its depths.
template <Operand kOperand>
__device__ constexpr int extent_half(int i) {
  return kOperand == Operand::kA ? i % 2 : i / 2;
}

template <Operand kOperand>
__device__ constexpr int depth_half(int i) {
  return kOperand == Operand::kA ? i / 2 : i % 2;
}

// From `register_at(extent, half)`, for the extents 0 and 8 and both halves of the depths.
template <Operand kOperand, class RegisterAt>
__device__ __forceinline__ Fragment make_fragment(RegisterAt register_at) {
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    fragment.registers[i] = register_at(8 * extent_half<kOperand>(i), depth_half<kOperand>(i));
  }
  return fragment;
}

// Loads the fragment at (`warp_extent` + `extent`, `depth`).
template <Operand kOperand, class Slice>
__device__ __forceinline__ Fragment load_fragment(const typename Slice::Element* slice,
                                                  int warp_extent, int extent, int depth) {
  constexpr int kElementBytes = sizeof(typename Slice::Element);
  if constexpr (Slice::kDepthMajor || kElementBytes == 2) {
    const int matrix = lane() / 8, row = lane() % 8;
    const unsigned origin = Slice::offset(
        warp_extent + extent_half<kOperand>(matrix) * 8 + (Slice::kDepthMajor ? row : 0),
        depth_half<kOperand>(matrix) * (16 / kElementBytes) + (Slice::kDepthMajor ? 0 : row));
    Fragment fragment;
    load_matrices<!Slice::kDepthMajor>(fragment.registers,
                                       slice + Slice::shifted(origin, extent, depth));
    return fragment;
  } else {
    // `ldmatrix` cannot transpose floats. A plain load takes 32 bytes from each of four rows, which
    // must fall into different banks: neighbouring rows do in a swizzle of 32 bytes. In one of 16
    // every other row does, and a sum may take its terms in that order if both operands agree.
    constexpr bool kAlternates = Slice::Tile::kUnit == 4;
    const unsigned origin =
        Slice::offset(warp_extent + lane() / 4, lane() % 4 * (kAlternates ? 2 : 1));
    return make_fragment<kOperand>([&](int further, int half) {
      const int deeper = half * (kAlternates ? 1 : 4);
      return __float_as_uint(slice[Slice::shifted(origin, extent + further, depth + deeper)]);
    });
  }
}

}  // namespace pyg::matmul
