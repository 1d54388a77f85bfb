#pragma once

#include <algorithm>
#include <cstdint>

#include "common/tensor.h"

namespace pyg::cpu {

template <class T>
struct Matrix {
  T* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride;

  T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }

  bool is_column_major() const { return row_stride == 1 && column_stride > 1; }

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  // Both slices stop at the matrix's edge.
  Matrix slice_rows(int64_t first, int64_t count) const {
    return {at(first, 0), std::min(count, rows - first), columns, row_stride, column_stride};
  }
  Matrix slice_columns(int64_t first, int64_t count) const {
    return {at(0, first), rows, std::min(count, columns - first), row_stride, column_stride};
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

// One type's row, or no rows if the tensor is absent.
template <class T>
Matrix<T> optional_row(Tensor tensor, int64_t type) {
  return tensor ? matrix<T>(tensor).slice_rows(type, 1) : Matrix<T>{};
}

}  // namespace pyg::cpu
