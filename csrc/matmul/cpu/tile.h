// The micro-kernel, written once on the compiler's vector types.
#pragma once

#include "common/cpu/isa.h"
#include "common/cpu/matrix.h"
#include "matmul/cpu/block.h"

namespace pyg::cpu {

// Twelve sums hide the latency of two FMA units, and leave room for the operands in 16 registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = 2;

// out = a · b + addend. `a` may have any strides. The others have contiguous rows, which are read
// and written in whole vectors. `addend` may be `out`.
template <class T>
struct Operands {
  Matrix<T> a, b, addend, out;
  int64_t diagonal = kEveryColumn;  // Row i is wanted only from column `i + diagonal` on.
};

template <class T, int kBytes, int kRows, int kVectors>
PYG_INLINE void multiply_tile(const Operands<T>& operands, int64_t row, int64_t column) {
  constexpr int kLanes = kBytes / sizeof(T);
  const auto& [a, b, addend, out, diagonal] = operands;

  Vector<T, kBytes> sums[kRows][kVectors] = {}, loaded[kVectors];
  // Tuned for some CPUs, GCC does not fuse a lone chain of multiply-adds. With a second one, every
  // tile rounds alike, so equal rows give equal bits and xᵀ · x is symmetric.
  constexpr bool kIsLone = kRows * kVectors == 1;
  [[maybe_unused]] Vector<T, kBytes> second = {};
  const T* left = a.data + row * a.row_stride;
  const T* right = b.data + column;
#pragma GCC unroll 2
  for (int64_t k = 0; k < b.rows; ++k, left += a.column_stride, right += b.row_stride) {
    for (int j = 0; j < kVectors; ++j) load(loaded[j], right + j * kLanes);
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kVectors; ++j) sums[i][j] += left[i * a.row_stride] * loaded[j];
    }
    if constexpr (kIsLone) second += loaded[0] * loaded[0];
  }
  if constexpr (kIsLone) asm volatile("" : : "m"(second));

  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kVectors; ++j) {
      load(loaded[j], addend.data + (row + i) * addend.row_stride + column + j * kLanes);
      store(out.data + (row + i) * out.row_stride + column + j * kLanes, sums[i][j] + loaded[j]);
    }
  }
}

// Covers the rows from `row` on with tiles of `kRows` rows, and what is left with a lower one.
template <class T, int kBytes, int kRows = kTileRows>
PYG_INLINE void multiply_tiles(const Operands<T> operands, int64_t row) {
  constexpr int kLanes = kBytes / sizeof(T);
  const Matrix<T>& out = operands.out;
  for (; row + kRows <= out.rows; row += kRows) {
    int64_t column = std::max<int64_t>(row + operands.diagonal, 0) / kLanes * kLanes;
    for (; column + kLanes < out.columns; column += kTileVectors * kLanes) {
      multiply_tile<T, kBytes, kRows, kTileVectors>(operands, row, column);
    }
    if (column < out.columns) multiply_tile<T, kBytes, kRows, 1>(operands, row, column);
  }
  if constexpr (kRows > 1) multiply_tiles<T, kBytes, kRows - 1>(operands, row);
}

}  // namespace pyg::cpu
