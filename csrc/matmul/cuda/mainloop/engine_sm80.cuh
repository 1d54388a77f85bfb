// An engine multiplies one slice of A by one of B, both in shared memory, and adds to its
// `results`. Beyond `depths` the slices hold zeros, which it may skip.
#pragma once

#include "matmul/cuda/mainloop/fragment.cuh"
#include "matmul/cuda/mainloop/tiling.cuh"

namespace pyg::matmul {

// Tensor cores through `mma.sync`: every GPU from SM80 on.
template <class Tiling>
class MmaAccumulators : public Accumulators<Tiling> {
  using Math = typename Tiling::Math;

 protected:
  // One step for the 16 columns from block `j` on.
  __device__ void add_products(const Fragment (&a)[Tiling::kWarpM / 16], const Fragment& b, int j) {
#pragma unroll
    for (int i = 0; i < Tiling::kWarpM / 16; ++i) {
      if constexpr (kIsTriple<Math>) {
        mma(this->terms[i] + j, a[i].map(low_half_for_tf32), b);
        mma(this->terms[i] + j, a[i], b.map(low_half_for_tf32));
        mma(this->terms[i] + j, a[i], b);
      } else if constexpr (std::is_same_v<Math, Tf32>) {
        mma(this->results[i] + j, a[i].map(round_for_tf32), b.map(round_for_tf32));
      } else {
        mma(this->results[i] + j, a[i], b);
      }
    }
  }

 private:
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
};

template <class Tiling, class A, class B>
class MmaEngine : public MmaAccumulators<Tiling> {
  using Element = typename Tiling::Element;
  static constexpr int kStep = 32 / sizeof(Element);

 public:
  __device__ void multiply(const Element* a, const Element* b, int depths) {
    if (depths > Tiling::kDepth - kStep) {
#pragma unroll
      for (int depth = 0; depth < Tiling::kDepth; depth += kStep) step(a, b, depth);
    } else {
#pragma unroll 1
      for (int depth = 0; depth < depths; depth += kStep) step(a, b, depth);
    }
    if constexpr (kIsTriple<typename Tiling::Math>) this->settle();
  }

 private:
  __device__ void step(const Element* a_slice, const Element* b_slice, int depth) {
    Fragment a[Tiling::kWarpM / 16];
#pragma unroll
    for (int i = 0; i < Tiling::kWarpM / 16; ++i) {
      a[i] = load_fragment<Operand::kA, A>(a_slice, Tiling::warp_row(), 16 * i, depth);
    }
#pragma unroll
    for (int j = 0; j < Tiling::kWarpN / 8; j += 2) {
      const auto b = load_fragment<Operand::kB, B>(b_slice, Tiling::warp_column(), 8 * j, depth);
      this->add_products(a, b, j);
    }
  }
};

// Plain fused multiply-adds.
template <class Tiling, class A, class B>
class FmaEngine : public Accumulators<Tiling> {
  using Element = typename Tiling::Element;

 public:
  __device__ void multiply(const Element* a_slice, const Element* b_slice, int depths) {
#pragma unroll 2
    for (int depth = 0; depth < depths; ++depth) {
      const unsigned a = A::offset(Tiling::warp_row() + lane() / 4, depth);
      const unsigned b = B::offset(Tiling::warp_column() + lane() % 4 * 2, depth);
      for_each_result<Tiling>([&](int i, int j, int e) {
        this->results[i][j][e] += a_slice[A::shifted(a, 16 * i + e / 2 * 8, 0)] *
                                  b_slice[B::shifted(b, 8 * j + e % 2, 0)];
      });
    }
  }
};

}  // namespace pyg::matmul
