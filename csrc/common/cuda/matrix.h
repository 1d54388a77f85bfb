// How kernels see the rows of a tensor.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "common/check.h"
#include "common/tensor.h"

namespace pyg {

// A matrix of contiguous rows, or one such matrix per type. Strides are in elements.
struct Matrix {
  void* data;
  int64_t type_stride;
  // Below kMaxStride, so that a row's address within a tile takes one instruction.
  unsigned row_stride;
  // The widest access, up to 16 bytes, that every row's start and length allow.
  int vector_bytes;

  static constexpr int kMaxStride = 1 << 28;

  template <class T>
  __device__ T* at(unsigned type, uint64_t row, unsigned column) const {
    return static_cast<T*>(data) + type * type_stride + row * row_stride + column;
  }
};

inline int checked_size(int64_t size) {
  check(size < Matrix::kMaxStride, "pyg_lib: widths and numbers of types must be below ",
        Matrix::kMaxStride, ", but one is ", size);
  return size;
}

constexpr int kNoAxis = -1;

inline bool is_contiguous_along(const Tensor& tensor, int axis) {
  return tensor.size(axis) <= 1 || tensor.stride(axis) == 1;
}

inline Matrix describe_matrix(const Tensor& tensor, int type_axis, int row_axis, int column_axis) {
  if (!tensor) return {};
  const auto stride = [&](int axis) {
    return axis == kNoAxis || tensor.size(axis) <= 1 ? 0 : tensor.stride(axis);
  };
  const uint64_t elements = stride(row_axis) | stride(type_axis) | tensor.size(column_axis);
  const uint64_t bytes =
      reinterpret_cast<uintptr_t>(tensor.data()) | elements * tensor.element_size();
  const int vector_bytes = 1 << __builtin_ctzll(bytes | 16);
  check(vector_bytes >= tensor.element_size(), "pyg_lib: a tensor's data is misaligned");
  return {tensor.data(), stride(type_axis), unsigned(checked_size(stride(row_axis))), vector_bytes};
}

// The row to which kernels clamp the entries of `index`, so that even a damaged one stays in
// bounds.
inline unsigned last_row(const Tensor& matrix, const Tensor& index) {
  check(!index || index.size(0) == 0 || matrix.size(0) > 0,
        "pyg_lib: a plan is damaged: it names rows of a matrix that has none");
  return matrix.size(0) - 1;
}

}  // namespace pyg
