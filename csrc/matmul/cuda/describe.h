// Turns the tensors of a call into problems. Python has checked their shapes and dtypes.
#pragma once

#include <cstdint>

#include "common/tensor.h"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

// With no `ptr` there is one type, and the tensors have no axis for it.
inline Segments describe_segments(const Tensor& ptr, int64_t rows) {
  if (!ptr) return {nullptr, rows, 1, false};
  return {ptr.data(), rows, checked_size(ptr.size(0) - 1), ptr.dtype() == DType::kInt64};
}

// A matrix whose rows take part in the order of `index`, or as they lie if that is absent.
struct Rows {
  Tensor matrix, index;

  int64_t count() const { return index ? index.size(0) : matrix.size(0); }
  int width() const { return checked_size(matrix.size(1)); }
  Matrix describe() const { return describe_matrix(matrix, kNoAxis, 0, 1); }
  RowIndex describe_index() const { return {index.data<int32_t>(), last_row(matrix, index)}; }
};

inline MatmulProblem describe_matmul(const Rows& x, const Tensor& ptr, const Tensor& weight,
                                     const Tensor& bias, const Rows& out) {
  const int type_axis = ptr ? 0 : kNoAxis, first = ptr ? 1 : 0;
  const bool transposed = !is_contiguous_along(weight, first + 1);
  return {describe_segments(ptr, x.count()),
          x.width(),
          out.width(),
          x.describe(),
          describe_matrix(weight, type_axis, first + transposed, first + !transposed),
          describe_matrix(bias, type_axis, kNoAxis, first),
          out.describe(),
          transposed,
          x.describe_index(),
          out.describe_index()};
}

inline OuterProblem describe_outer(const Rows& a, const Tensor& ptr, const Rows& b,
                                   const Tensor& out, const Tensor& sums) {
  const int type_axis = ptr ? 0 : kNoAxis, first = ptr ? 1 : 0;
  const bool transposed = !ptr && !is_contiguous_along(out, 1);
  return {describe_segments(ptr, a.count()),
          a.width(),
          b.width(),
          a.describe(),
          b.describe(),
          describe_matrix(out, type_axis, first + transposed, first + !transposed),
          describe_matrix(sums, type_axis, kNoAxis, first),
          transposed,
          a.describe_index(),
          b.describe_index()};
}

inline SyrkProblem describe_syrk(const Tensor& a, const Tensor& c, double alpha, double beta,
                                 double shift, const Tensor& out) {
  const bool transposed = !is_contiguous_along(a, 2);
  return {checked_size(a.size(0)),
          checked_size(a.size(1)),
          checked_size(a.size(2)),
          describe_matrix(a, 0, 1 + transposed, 1 + !transposed),
          describe_matrix(c, 0, 1, 2),
          describe_matrix(out, 0, 1, 2),
          transposed,
          alpha,
          beta,
          shift};
}

}  // namespace pyg::matmul
