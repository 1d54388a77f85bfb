// Copies between layouts and types.
#pragma once

#include "common/cpu/matrix.h"
#include "common/cpu/scalar.h"

namespace pyg::cpu {

// Converts `from` into `to`, whose rows are contiguous. Either may have an index for its rows.
template <class From, class To>
PYG_INLINE void copy_rows(Matrix<From> from, Matrix<To> to) {
  for (int64_t i = 0; i < from.rows; ++i) {
    prefetch_row(from, i + 4);
    prefetch_row(to, i + 4);
    const From* __restrict source = from.at(i, 0);
    To* __restrict target = to.at(i, 0);
    if (from.column_stride == 1) {
      for (int64_t j = 0; j < from.columns; ++j) target[j] = To(source[j]);
    } else if (from.column_stride == 0) {
      for (int64_t j = 0; j < from.columns; ++j) target[j] = To(*source);
    } else {
      for (int64_t j = 0; j < from.columns; ++j) target[j] = To(source[j * from.column_stride]);
    }
  }
}

// As `copy_rows`, for a column-major source: turns 4 × 4 squares in registers.
template <class T>
PYG_INLINE void copy_columns(Matrix<T> from, Matrix<T> to) {
  using Quad = Vector<T, 4 * sizeof(T)>;
  const int64_t rows = from.rows / 4 * 4, columns = from.columns / 4 * 4;
  for (int64_t j = 0; j < columns; j += 4) {
    for (int64_t i = 0; i < rows; i += 4) {
      const T* source = from.data + j * from.column_stride + i;
      Quad a, b, c, d;
      load(a, source + 0 * from.column_stride);
      load(b, source + 1 * from.column_stride);
      load(c, source + 2 * from.column_stride);
      load(d, source + 3 * from.column_stride);
      const Quad ab01{a[0], b[0], a[1], b[1]}, ab23{a[2], b[2], a[3], b[3]};
      const Quad cd01{c[0], d[0], c[1], d[1]}, cd23{c[2], d[2], c[3], d[3]};
      T* target = to.data + i * to.row_stride + j;
      store(target + 0 * to.row_stride, Quad{ab01[0], ab01[1], cd01[0], cd01[1]});
      store(target + 1 * to.row_stride, Quad{ab01[2], ab01[3], cd01[2], cd01[3]});
      store(target + 2 * to.row_stride, Quad{ab23[0], ab23[1], cd23[0], cd23[1]});
      store(target + 3 * to.row_stride, Quad{ab23[2], ab23[3], cd23[2], cd23[3]});
    }
  }
  if (rows < from.rows) copy_rows(from.slice_rows(rows, 3), to.slice_rows(rows, 3));
  if (columns < from.columns) {
    copy_rows(from.slice_columns(columns, 3), to.slice_columns(columns, 3));
  }
}

}  // namespace pyg::cpu
