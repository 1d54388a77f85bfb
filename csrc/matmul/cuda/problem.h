// What the binding hands to the kernels: pointers and sizes, nothing of torch or of Python.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <vector>

#include "common/cuda/launch.h"

namespace pyg::matmul {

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

// Type t owns the rows from ptr[t] up to ptr[t + 1]. With no `ptr`, one type owns them all.
struct Segments {
  const void* ptr;
  int64_t rows;
  int types;
  bool is_int64;
};

// out[r] = x[r] @ weight[type of r] + bias[type of r]
struct MatmulProblem {
  Segments segments;
  int in_width, out_width;
  Matrix x, weight, bias, out;  // `bias.data` may be null.
  bool weight_is_transposed;    // Stored as [out_width, in_width].
};

// out[t] = transpose(a[rows of t]) @ b[rows of t], and sums[t] = the sum of b[rows of t]
struct OuterProblem {
  Segments segments;
  int a_width, b_width;
  Matrix a, b, out, sums;  // `sums.data` may be null.
  bool out_is_transposed;  // Stored as [b_width, a_width].
};

struct Context {
  const Device& device;
  bool use_sm90;
  bool launches;  // If not, a call only works out how much workspace it needs.
  void* workspace;
};

// The entry points for one arithmetic. Each returns the bytes of workspace that it needs. No
// problem may have an empty result.
template <class Math>
struct Products {
  static int64_t segment_matmul(const MatmulProblem& problem, const Context& context);
  static int64_t segment_outer(const OuterProblem& problem, const Context& context);
  static int64_t grouped_matmul(const std::vector<MatmulProblem>& problems, const Context& context);
  static int64_t grouped_outer(const std::vector<OuterProblem>& problems, const Context& context);
};

}  // namespace pyg::matmul
