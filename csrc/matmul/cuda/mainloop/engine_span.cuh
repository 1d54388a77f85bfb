// Engines for spans, whose rows `ldmatrix` cannot read. Each warp has all columns of its results,
// and spends nothing on those past the product's width.
#pragma once

#include "matmul/cuda/mainloop/engine_sm80.cuh"
#include "matmul/cuda/mainloop/span.cuh"

namespace pyg::matmul {

// The register of a fragment whose elements are `element(0)` and, if two fit, `element(1)`.
template <class Element, class Function>
__device__ __forceinline__ uint32_t pack_register(Function element) {
  if constexpr (sizeof(Element) == 4) {
    return __float_as_uint(element(0));
  } else {
    return __byte_perm(element(0).raw(), element(1).raw(), 0x5410);
  }
}

template <class Tiling>
class NarrowEngine : public MmaAccumulators<Tiling> {
  static_assert(Tiling::kWarpN == Tiling::kN);

 public:
  static constexpr int kPacked = 4 / sizeof(typename Tiling::Element);  // In a register.
  static constexpr int kStep = 8 * kPacked;
  static constexpr int kRoundSteps = 4, kRound = kRoundSteps * kStep;

  // Multiplies `a` by the fragments `b_of(step, j)`, 16 columns at a time.
  template <int kSteps, class BOf>
  __device__ void round(const Fragment (&a)[kSteps][Tiling::kWarpM / 16], BOf b_of, int columns) {
#pragma unroll
    for (int j = 0; j < Tiling::kN / 8; j += 2) {
      if (8 * j >= columns) break;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) this->add_products(a[step], b_of(step, j), j);
      if constexpr (kIsTriple<typename Tiling::Math>) {
        for_each_result<Tiling>([&](int i, int block, int e) {
          if (block / 2 == j / 2) this->settle(i, block, e);
        });
      }
    }
  }
};

// For segment_outer, where the rows of both spans are the depth.
template <class Tiling, class A, class B>
class SpanEngine : public NarrowEngine<Tiling> {
  using Element = typename Tiling::Element;
  using Base = NarrowEngine<Tiling>;
  static constexpr int kRowsPerLane = Base::kRound / 4;

 public:
  __device__ void multiply(const Element* a_slice, const Element* b_slice, int depths) {
    const int columns = B::header(b_slice).width;
    if (Tiling::warp_row() >= A::header(a_slice).width) return;
    // A sum may take its terms in any order. Four lanes read a row each, and if those are this
    // far apart, B's fall into different banks.
    const int apart = kRowsPerLane >> (__ffs(columns | kRowsPerLane) - 1);
#pragma unroll 1
    for (int depth = 0; depth < depths; depth += Base::kRound) {
      const int row = depth + lane() % 4 * apart;
      const auto a_column = A::column_from(a_slice, Tiling::warp_row() + lane() / 4, row);
      const auto b_column = B::column_from(b_slice, lane() / 4, row);
      const auto load = [&](auto column, int extent, int step, int half) {
        return pack_register<Element>([&](int e) {
          const int term = (2 * step + half) * Base::kPacked + e;
          return column(term + 3 * (term & -apart))[extent];
        });
      };
      Fragment a[Base::kRoundSteps][Tiling::kWarpM / 16];
#pragma unroll
      for (int step = 0; step < Base::kRoundSteps; ++step) {
#pragma unroll
        for (int i = 0; i < Tiling::kWarpM / 16; ++i) {
          a[step][i] = make_fragment<Operand::kA>(
              [&](int extent, int half) { return load(a_column, 16 * i + extent, step, half); });
        }
      }
      const auto b = [&](int step, int j) {
        return make_fragment<Operand::kB>(
            [&](int extent, int half) { return load(b_column, 8 * j + extent, step, half); });
      };
      this->round(a, b, columns);
    }
  }
};

}  // namespace pyg::matmul
