#pragma once

#include <cstdint>

#include "common/portable.h"
#include "common/tensor.h"

namespace pyg {

// A vector or a matrix's row of int32 or int64, with any stride. It may be absent.
struct StridedIds {
  const void* data = nullptr;
  int64_t first = 0, stride = 0;
  bool is_int64 = false;

  StridedIds() = default;
  explicit StridedIds(Tensor vector) {
    if (vector) *this = StridedIds(vector, 0);
  }
  StridedIds(Tensor matrix, int row)
      : data(matrix.data()),
        first(row * matrix.stride(0)),
        stride(matrix.stride(matrix.rank() - 1)),
        is_int64(matrix.dtype() == DType::kInt64) {}

  PYG_PORTABLE int64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(data)[first + i * stride]
                    : static_cast<const int32_t*>(data)[first + i * stride];
  }
};

}  // namespace pyg
