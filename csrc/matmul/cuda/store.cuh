#pragma once

#include <cutlass/arch/memory.h>

#include "matmul/cuda/shared_tile.cuh"
#include "matmul/cuda/tiling.cuh"

namespace pyg::matmul {

// Writes the first `rows` x `columns` results of a block to `out`, rounded to `Out`.
// `row_of` says where each row goes.
//
// In registers a row is spread over four lanes in pairs. Each warp passes 16 rows at a time through
// its own part of `scratch`, to write whole lines with the widest stores that `out` allows.
template <class Tiling, class Out, class RowOf = ConsecutiveRows<Tiling>>
__device__ __forceinline__ void store_results(const typename Tiling::Results& results,
                                              void* scratch, Out* out, unsigned stride,
                                              int vector_bytes, int rows, int columns,
                                              RowOf row_of = {}) {
  using Accumulator = typename Tiling::Accumulator;
  using Pair = cutlass::AlignedArray<Out, 2>;
  constexpr int kWidth = std::min<int>(Tiling::kWarpN, 128 / sizeof(Out));
  using Band = SwizzledTile<Out, 16, kWidth, 8>;

  Out* band = static_cast<Out*>(scratch) + threadIdx.x / 32 * (16 * Band::kLine);
  const unsigned pair_origin = Band::offset(lane() / 4, lane() % 4 * 2);
  out += Tiling::warp_column();
  rows -= Tiling::warp_row();
  columns -= Tiling::warp_column();

#pragma unroll
  for (int top = 0; top < Tiling::kWarpM; top += 16) {
#pragma unroll
    for (int left = 0; left < Tiling::kWarpN; left += kWidth) {
      if (top >= rows || left >= columns) continue;
#pragma unroll
      for (int column = 0; column < kWidth; column += 8) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Accumulator* pair = &results[top / 16][(left + column) / 8][2 * half];
          const auto rounded =
              cutlass::NumericArrayConverter<Out, Accumulator, 2>{}({pair[0], pair[1]});
          *reinterpret_cast<Pair*>(band + Band::shifted(pair_origin, 8 * half, column)) =
              reinterpret_cast<const Pair&>(rounded);
        }
      }
      __syncwarp();
      with_vector_bytes<Out>(vector_bytes, [&](auto bytes) {
        constexpr int kVector = decltype(bytes)::value / sizeof(Out);
        using Vector = cutlass::AlignedArray<Out, kVector>;
        constexpr int kLanesPerRow = std::min(kWidth / kVector, 32);
        constexpr int kRowsPerPass = 32 / kLanesPerRow;
        const unsigned lane = fresh_thread_index() % 32;
        const int row = lane / kLanesPerRow, column = lane % kLanesPerRow * kVector;
        const unsigned origin = Band::offset(row, column);
        Out* to = out + left + column;
#pragma unroll 1
        for (int part = 0; part < kWidth; part += kLanesPerRow * kVector) {
          const int valid_rows = left + column + part < columns ? rows - top - row : 0;
#pragma unroll
          for (int pass = 0; pass < 16; pass += kRowsPerPass) {
            const auto vector =
                *reinterpret_cast<Vector*>(band + Band::shifted(origin, pass, part));
            cutlass::arch::global_store<Vector, sizeof(Vector)>(
                vector, rows_below(to + part, row_of(top, row + pass), stride), pass < valid_rows);
          }
        }
      });
      __syncwarp();
    }
  }
}

// The same into a matrix that is stored transposed, straight from the registers.
template <class Tiling, class Out>
__device__ __forceinline__ void store_transposed(const typename Tiling::Results& results, Out* out,
                                                 unsigned stride, int rows, int columns) {
  for_each_result<Tiling>([&](int i, int j, int e) {
    const int row = Tiling::warp_row() + 16 * i + e / 2 * 8 + lane() / 4;
    const int column = Tiling::warp_column() + 8 * j + lane() % 4 * 2 + e % 2;
    if (row >= rows || column >= columns) return;
    rows_below(out, column, stride)[row] = Out(results[i][j][e]);
  });
}

}  // namespace pyg::matmul
