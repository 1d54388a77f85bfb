// An engine multiplies one slice of A by one of B, both in shared memory, and adds to its
// `results`. Beyond `depths` the slices hold zeros, which it may skip.
#pragma once

#include "matmul/cuda/shared_tile.cuh"
#include "matmul/cuda/tiling.cuh"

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

// Tensor cores through `mma.sync`: every GPU from SM80 on.
template <class Tiling, class A, class B>
class MmaEngine {
  using Math = typename Tiling::Math;
  using Element = typename Tiling::Element;
  static constexpr int kStep = 32 / sizeof(Element);
  static constexpr bool kTriple = std::is_same_v<Math, TripleTf32>;
  static constexpr bool kRounds = std::is_same_v<Math, Tf32> && !Tiling::Pipeline::kIsSm90;

 public:
  typename Tiling::Results results;

  // Starts each result from `initial(j, e)`.
  template <class Initial>
  __device__ void reset(Initial initial) {
    for_each_result<Tiling>([&](int i, int j, int e) {
      results[i][j][e] = initial(j, e);
      carry_[i][j][e] = 0;
    });
  }

  __device__ void multiply(const Element* a, const Element* b, int depths) {
    if (depths > Tiling::kDepth - kStep) {
#pragma unroll
      for (int depth = 0; depth < Tiling::kDepth; depth += kStep) step(a, b, depth);
    } else {
#pragma unroll 1
      for (int depth = 0; depth < depths; depth += kStep) step(a, b, depth);
    }
    // Tensor cores truncate as they accumulate, which would cost a long sum its accuracy.
    if constexpr (kTriple) {
      for_each_result<Tiling>(
          [&](int i, int j, int e) { add_and_carry(results[i][j][e], carry_[i][j][e]); });
    }
  }

 private:
  __device__ void step(const Element* a_slice, const Element* b_slice, int depth) {
    const auto rounded = [](Fragment fragment) {
      return kRounds ? fragment.map(round_for_tf32) : fragment;
    };
    Fragment a[Tiling::kWarpM / 16];
#pragma unroll
    for (int i = 0; i < Tiling::kWarpM / 16; ++i) {
      a[i] = rounded(load_fragment<Operand::kA, A>(a_slice, Tiling::warp_row(), 16 * i, depth));
    }
#pragma unroll
    for (int j = 0; j < Tiling::kWarpN / 8; j += 2) {
      const Fragment b =
          rounded(load_fragment<Operand::kB, B>(b_slice, Tiling::warp_column(), 8 * j, depth));
#pragma unroll
      for (int i = 0; i < Tiling::kWarpM / 16; ++i) {
        if constexpr (kTriple) {
          mma(carry_[i] + j, a[i].map(low_half_for_tf32), b);
          mma(carry_[i] + j, a[i], b.map(low_half_for_tf32));
          mma(carry_[i] + j, a[i], b);
        } else {
          mma(results[i] + j, a[i], b);
        }
      }
    }
  }

  // Adds to two neighbouring 16 x 8 blocks.
  __device__ static void mma(float (*blocks)[4], const Fragment& a, const Fragment& b) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float (&c)[4] = blocks[half];
      Math::Instruction::fma(c[0], c[1], c[2], c[3], a.registers[0], a.registers[1], a.registers[2],
                             a.registers[3], b.registers[2 * half], b.registers[2 * half + 1], c[0],
                             c[1], c[2], c[3]);
    }
  }

  typename Tiling::Results carry_;  // Takes registers only for TripleTf32.
};

// Plain fused multiply-adds.
template <class Tiling, class A, class B>
class FmaEngine {
  using Element = typename Tiling::Element;

 public:
  typename Tiling::Results results;

  template <class Initial>
  __device__ void reset(Initial initial) {
    for_each_result<Tiling>([&](int i, int j, int e) { results[i][j][e] = initial(j, e); });
  }

  __device__ void multiply(const Element* a_slice, const Element* b_slice, int depths) {
#pragma unroll 2
    for (int depth = 0; depth < depths; ++depth) {
      const unsigned a = A::offset(Tiling::warp_row() + lane() / 4, depth);
      const unsigned b = B::offset(Tiling::warp_column() + lane() % 4 * 2, depth);
      for_each_result<Tiling>([&](int i, int j, int e) {
        results[i][j][e] += a_slice[A::shifted(a, 16 * i + e / 2 * 8, 0)] *
                            b_slice[B::shifted(b, 8 * j + e % 2, 0)];
      });
    }
  }
};

}  // namespace pyg::matmul
