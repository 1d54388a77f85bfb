#pragma once

#include "matmul/cuda/mainloop/shared_tile.cuh"
#include "matmul/cuda/mainloop/tiling.cuh"

namespace pyg::matmul {

// Sums the columns of the slices of B while they are in shared memory anyway: the bias gradient.
// Neighbouring lanes share their columns, so shuffles alone finish the sum.
template <class Tiling, class B>
class ColumnSums {
  using Element = typename Tiling::Element;
  using Accumulator = typename Tiling::Accumulator;
  static constexpr int kVector = B::kVector;
  // A power of two. Where the columns are none, the last threads have no column.
  static constexpr int kLanes = 1 << cute::log_2(unsigned{Tiling::kThreads * kVector / Tiling::kN});
  static constexpr bool kCarries = kIsTriple<typename Tiling::Math>;
  static_assert(kLanes <= 32 && Tiling::kDepth % kLanes == 0);

 public:
  __device__ void add(const Element* tile) {
    if (!has_column()) return;
    using Vector = cutlass::AlignedArray<Element, kVector>;
    const auto at = B::column_from(tile, column(), threadIdx.x % kLanes);
#pragma unroll
    for (int depth = 0; depth < Tiling::kDepth; depth += kLanes) {
      const Vector vector = *reinterpret_cast<const Vector*>(at(depth));
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        (kCarries ? carry_ : sums_)[i] += static_cast<Accumulator>(vector[i]);
      }
    }
    if constexpr (kCarries) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        add_and_carry(sums_[i], carry_[i]);
        if (!isfinite(sums_[i])) carry_[i] = 0;  // Or it would turn an infinity into NaN.
      }
    }
  }

  // Writes the first `columns` sums, and starts anew.
  template <class Out>
  __device__ void flush(Out* out, int columns) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
#pragma unroll
      for (int distance = kLanes / 2; distance > 0; distance /= 2) {
        sums_[i] += __shfl_xor_sync(~0u, sums_[i], distance);
      }
      if (has_column() && threadIdx.x % kLanes == 0 && column() + i < columns)
        out[column() + i] = Out(sums_[i]);
      sums_[i] = carry_[i] = 0;
    }
  }

 private:
  __device__ static int column() { return threadIdx.x / kLanes * kVector; }
  __device__ static bool has_column() {
    return Tiling::kThreads / kLanes * kVector == Tiling::kN || column() < Tiling::kN;
  }

  Accumulator sums_[kVector] = {};
  Accumulator carry_[kVector] = {};
};

}  // namespace pyg::matmul
