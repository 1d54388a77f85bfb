#pragma once

#include <algorithm>
#include <cstdint>

#include "common/cpu/isa.h"
#include "common/tensor.h"

namespace pyg::cpu {

template <class T>
struct Matrix {
  T* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride;

  // Where not null, these pick the rows or the columns of `data` that make up the matrix.
  const int32_t *row_index = nullptr, *column_index = nullptr;

  T* at(int64_t row, int64_t column) const {
    return data + (row_index ? row_index[row] : row) * row_stride +
           (column_index ? column_index[column] : column) * column_stride;
  }

  bool is_indexed() const { return row_index || column_index; }
  bool is_column_major() const { return !is_indexed() && row_stride == 1 && column_stride > 1; }

  Matrix transposed() const {
    return {data, columns, rows, column_stride, row_stride, column_index, row_index};
  }

  // Both slices stop at the matrix's edge.
  Matrix slice_rows(int64_t first, int64_t count) const {
    Matrix slice = *this;
    slice.rows = std::min(count, rows - first);
    if (row_index) {
      slice.row_index += first;
    } else {
      slice.data += first * row_stride;
    }
    return slice;
  }
  Matrix slice_columns(int64_t first, int64_t count) const {
    return transposed().slice_rows(first, count).transposed();
  }
};

// A tensor of rank 2, or one type's matrix in a tensor of rank 3.
template <class T>
Matrix<T> matrix(Tensor tensor, int64_t type = 0) {
  const int axis = tensor.rank() - 2;
  const int64_t rows = tensor.size(axis), columns = tensor.size(axis + 1);
  T* data = tensor.data<T>();
  if (!data) return {nullptr, rows, columns, 0, 0};  // Empty, and null must not be offset.
  return {data + type * tensor.stride(0), rows, columns, tensor.stride(axis),
          tensor.stride(axis + 1)};
}

// The rows of `tensor` that the int32 `index` names, or all of them if that is absent.
template <class T>
Matrix<T> indexed_matrix(Tensor tensor, Tensor index) {
  Matrix<T> rows = matrix<T>(tensor);
  if (!index) return rows;
  rows.row_index = index.data<int32_t>();
  rows.rows = index.size(0);
  bool is_valid = true;
  for (int64_t i = 0; i < rows.rows; ++i) is_valid &= uint32_t(rows.row_index[i]) < tensor.size(0);
  check(is_valid, "pyg_lib: a plan is damaged: it names a row beyond the ", tensor.size(0),
        " that there are");
  return rows;
}

// Starts fetching a row that is wanted soon. The hardware cannot foresee where an index leads.
template <class T>
PYG_INLINE void prefetch_row(const Matrix<T>& matrix, int64_t row) {
  constexpr int64_t kLine = 64 / sizeof(T), kMostLines = 8;
  if (!matrix.row_index || row >= matrix.rows) return;
  const T* start = matrix.at(row, 0);
  for (int64_t j = 0; j < std::min(matrix.columns, kMostLines * kLine); j += kLine) {
    __builtin_prefetch(start + j * matrix.column_stride);
  }
}

// One type's row, or no rows if the tensor is absent.
template <class T>
Matrix<T> optional_row(Tensor tensor, int64_t type) {
  return tensor ? matrix<T>(tensor).slice_rows(type, 1) : Matrix<T>{};
}

}  // namespace pyg::cpu
