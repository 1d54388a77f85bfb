// Turns the tensors of a call into problems. Python has checked their shapes and dtypes.
#pragma once

#include <cstdint>

#include "common/check.h"
#include "common/tensor.h"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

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

// With no `ptr` there is one type, and the tensors have no axis for it.
inline Segments describe_segments(const Tensor& ptr, int64_t rows) {
  if (!ptr) return {nullptr, rows, 1, false};
  return {ptr.data(), rows, checked_size(ptr.size(0) - 1), ptr.dtype() == DType::kInt64};
}

inline MatmulProblem describe_matmul(const Tensor& x, const Tensor& ptr, const Tensor& weight,
                                     const Tensor& bias, const Tensor& out) {
  const int type_axis = ptr ? 0 : kNoAxis, first = ptr ? 1 : 0;
  const bool transposed = !is_contiguous_along(weight, first + 1);
  return {describe_segments(ptr, x.size(0)),
          checked_size(x.size(1)),
          checked_size(out.size(1)),
          describe_matrix(x, kNoAxis, 0, 1),
          describe_matrix(weight, type_axis, first + transposed, first + !transposed),
          describe_matrix(bias, type_axis, kNoAxis, first),
          describe_matrix(out, kNoAxis, 0, 1),
          transposed};
}

// The product that carries a gradient back: the same weights, with their axes swapped.
inline MatmulProblem describe_matmul_backward(const Tensor& grad, const Tensor& ptr,
                                              const Tensor& weight, const Tensor& grad_x) {
  MatmulProblem problem = describe_matmul(grad, ptr, weight, Tensor(), grad_x);
  problem.weight_is_transposed = !problem.weight_is_transposed;
  return problem;
}

inline OuterProblem describe_outer(const Tensor& a, const Tensor& ptr, const Tensor& b,
                                   const Tensor& out, const Tensor& sums) {
  const int type_axis = ptr ? 0 : kNoAxis, first = ptr ? 1 : 0;
  const bool transposed = !ptr && !is_contiguous_along(out, 1);
  return {describe_segments(ptr, a.size(0)),
          checked_size(a.size(1)),
          checked_size(b.size(1)),
          describe_matrix(a, kNoAxis, 0, 1),
          describe_matrix(b, kNoAxis, 0, 1),
          describe_matrix(out, type_axis, first + transposed, first + !transposed),
          describe_matrix(sums, type_axis, kNoAxis, first),
          transposed};
}

}  // namespace pyg::matmul
