#pragma once

#include <cutlass/arch/memory.h>

#include <numeric>

#include "matmul/cuda/mainloop/shared_tile.cuh"
#include "matmul/cuda/mainloop/tiling.cuh"

namespace pyg::matmul {

// In registers a row is spread over four lanes in pairs. Each warp passes 16 rows at a time through
// a band of its own in scratch space, to write whole lines with the widest stores that it may.
template <class Tiling, class Out>
using ResultBand = SwizzledTile<Out, 16, std::gcd(Tiling::kWarpN, 128 / sizeof(Out)), 8>;

template <class Out>
__device__ __forceinline__ Out* my_band(void* scratch) {
  return static_cast<Out*>(scratch) + threadIdx.x / 32 * (16 * 128 / sizeof(Out));
}

// Rounds the warp's results from (`top`, `left`) on into its band. Both are constants.
template <class Tiling, class Out>
__device__ __forceinline__ void fill_band(Out* band, const typename Tiling::Results& results,
                                          int top, int left) {
  using Accumulator = typename Tiling::Accumulator;
  using Band = ResultBand<Tiling, Out>;
  using Pair = cutlass::AlignedArray<Out, 2>;
  const unsigned origin = Band::offset(lane() / 4, lane() % 4 * 2);
#pragma unroll
  for (int column = 0; column < Band::kColumns; column += 8) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Accumulator* pair = &results[top / 16][(left + column) / 8][2 * half];
      const auto rounded =
          cutlass::NumericArrayConverter<Out, Accumulator, 2>{}({pair[0], pair[1]});
      *reinterpret_cast<Pair*>(band + Band::shifted(origin, 8 * half, column)) =
          reinterpret_cast<const Pair&>(rounded);
    }
  }
  __syncwarp();
}

// Writes the first `rows` of the columns that it `keeps`. Row i goes to row `row_of(i)` of `out`.
template <class Band, class Out, class Keeps, class RowOf>
__device__ __forceinline__ void write_band(const Out* band, Out* out, unsigned stride,
                                           int vector_bytes, int rows, Keeps keeps, RowOf row_of) {
  with_vector_bytes<Out>(vector_bytes, [&](auto bytes) {
    constexpr int kVector = decltype(bytes)::value / sizeof(Out);
    using Vector = cutlass::AlignedArray<Out, kVector>;
    constexpr int kLanesPerRow = std::min(Band::kColumns / kVector, 32);
    constexpr int kRowsPerPass = 32 / kLanesPerRow;
    const unsigned lane = fresh_lane();
    const int row = lane / kLanesPerRow, column = lane % kLanesPerRow * kVector;
    const unsigned origin = Band::offset(row, column);
    Out* to = out + column;
#pragma unroll 1
    for (int part = 0; part < Band::kColumns; part += kLanesPerRow * kVector) {
      const int valid_rows = keeps(column + part) ? rows - row : 0;
#pragma unroll
      for (int pass = 0; pass < 16; pass += kRowsPerPass) {
        const auto vector =
            *reinterpret_cast<const Vector*>(band + Band::shifted(origin, pass, part));
        cutlass::arch::global_store<Vector, sizeof(Vector)>(
            vector, rows_below(to + part, row_of(row + pass), stride), pass < valid_rows);
      }
    }
  });
}

// Writes the first `rows` x `columns` results of a block to `out`, rounded to `Out`.
// `row_of` says where each row goes.
template <class Tiling, class Out, class RowOf = ConsecutiveRows<Tiling>>
__device__ __forceinline__ void store_results(const typename Tiling::Results& results,
                                              void* scratch, Out* out, unsigned stride,
                                              int vector_bytes, int rows, int columns,
                                              RowOf row_of = {}) {
  using Band = ResultBand<Tiling, Out>;
  Out* band = my_band<Out>(scratch);
  out += Tiling::warp_column();
  rows -= Tiling::warp_row();
  columns -= Tiling::warp_column();

#pragma unroll
  for (int top = 0; top < Tiling::kWarpM; top += 16) {
#pragma unroll
    for (int left = 0; left < Tiling::kWarpN; left += Band::kColumns) {
      if (top >= rows || left >= columns) continue;
      fill_band<Tiling>(band, results, top, left);
      write_band<Band>(
          band, out + left, stride, vector_bytes, rows - top,
          [&](int column) { return left + column < columns; },
          [&](unsigned row) { return row_of(top, row); });
      __syncwarp();
    }
  }
}

// The same into a matrix that is stored transposed, straight from the registers.
template <class Tiling, class Out>
__device__ __forceinline__ void store_transposed(const typename Tiling::Results& results, Out* out,
                                                 unsigned stride, int rows, int columns) {
  const unsigned lane = fresh_lane();
  for_each_result<Tiling>([&](int i, int j, int e) {
    const int row = Tiling::warp_row() + 16 * i + e / 2 * 8 + lane / 4;
    const int column = Tiling::warp_column() + 8 * j + lane % 4 * 2 + e % 2;
    if (row >= rows || column >= columns) return;
    rows_below(out, column, stride)[row] = Out(results[i][j][e]);
  });
}

}  // namespace pyg::matmul
