// A symmetric result: only the tiles that reach its upper triangle are computed, and each element
// there is stored twice. So the two halves agree in every bit.
#pragma once

#include "matmul/cuda/epilogue/store.cuh"

namespace pyg::matmul {

// Where a tile starts in the result.
struct Corner {
  int row, column;

  __device__ bool is_on_diagonal() const { return row >= column; }
};

// The tiles, numbered column by column.
template <class Tiling>
struct Triangle {
  static constexpr int kM = Tiling::kM, kN = Tiling::kN, kRise = kN / kM;
  static_assert(kN % kM == 0);

  static int count_tiles(int width) {
    const int64_t columns = ceil_div(width, kN);
    return checked_size(kRise * columns * (columns - 1) / 2 + ceil_div(width, kM));
  }

  __device__ static Corner corner(int tile) {
    int column = 0;
    while (tile >= kRise * (column + 1)) tile -= kRise * ++column;
    return {tile * kM, column * kN};
  }
};

// On the diagonal, the slice of A is a part of the slice of B, and need not be loaded.
template <class Tiling, class T>
__device__ __forceinline__ const T* a_slice(Corner corner, const T* a, const T* b) {
  return corner.is_on_diagonal() ? b + (corner.row - corner.column) * Tiling::kDepth : a;
}

// Makes the 16 x 16 block at `left` of a band symmetric.
template <class Band, class Out>
__device__ __forceinline__ void mirror_block(Out* band, int left) {
  const int row = lane() % 16;
#pragma unroll 1
  for (int column = lane() / 16; column < row; column += 2) {
    band[Band::offset(row, left + column)] = band[Band::offset(column, left + row)];
  }
  __syncwarp();
}

// Writes the first `rows` of the columns from `first` up to `columns` of a band as rows of `out`.
template <class Band, class Out>
__device__ __forceinline__ void write_transposed(const Out* band, Out* out, unsigned stride,
                                                 int vector_bytes, int rows, int first,
                                                 int columns) {
  with_vector_bytes<Out>(vector_bytes, [&](auto bytes) {
    constexpr int kVector = decltype(bytes)::value / sizeof(Out), kLanesPerColumn = 16 / kVector;
    using Vector = cutlass::AlignedArray<Out, kVector>;
    const unsigned lane = fresh_thread_index() % 32;
    const int row = lane % kLanesPerColumn * kVector, end = row < rows ? columns : 0;
#pragma unroll 1
    for (int column = first + lane / kLanesPerColumn; column < end;
         column += 32 / kLanesPerColumn) {
      const unsigned origin = Band::offset(row, column);
      Vector vector;
#pragma unroll
      for (int i = 0; i < kVector; ++i) vector[i] = band[Band::shifted(origin, i, 0)];
      cutlass::arch::global_store<Vector, sizeof(Vector)>(
          vector, rows_below(out + row, column, stride), true);
    }
  });
}

// `store_results` for the tile at `corner` of matrix `type` of `out`, and for its mirror image.
template <class Tiling>
__device__ __forceinline__ void store_symmetric(const typename Tiling::Results& results,
                                                void* scratch, const Matrix& out, int type,
                                                int width, Corner corner) {
  using Out = typename Tiling::Element;
  using Band = ResultBand<Tiling, Out>;
  Out* band = my_band<Out>(scratch);

#pragma unroll
  for (int top = 0; top < Tiling::kWarpM; top += 16) {
#pragma unroll
    for (int left = 0; left < Tiling::kWarpN; left += Band::kColumns) {
      const int row = corner.row + Tiling::warp_row() + top;
      const int column = corner.column + Tiling::warp_column() + left;
      const int diagonal = row - column, columns = min(width - column, Band::kColumns);
      if (columns <= max(diagonal, 0)) continue;
      fill_band<Tiling>(band, results, top, left);
      if (diagonal >= 0) mirror_block<Band>(band, diagonal);
      write_band<Band>(
          band, out.at<Out>(type, row, column), out.row_stride, out.vector_bytes, width - row,
          [&](int j) { return diagonal <= j && j < columns; }, [](unsigned i) { return i; });
      write_transposed<Band>(band, out.at<Out>(type, column, row), out.row_stride, out.vector_bytes,
                             width - row, max(diagonal + 16, 0), columns);
      __syncwarp();
    }
  }
}

}  // namespace pyg::matmul
