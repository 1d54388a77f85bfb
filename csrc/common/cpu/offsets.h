#pragma once

#include <cstdint>

#include "common/tensor.h"

namespace pyg::cpu {

// A contiguous `ptr` of int64 or int32: segment i runs from offsets[i] to offsets[i + 1].
class Offsets {
 public:
  explicit Offsets(Tensor ptr)
      : data_(ptr.data()), wide_(ptr.dtype() == DType::kInt64), segments_(ptr.size(0) - 1) {}

  int64_t segments() const { return segments_; }
  int64_t length(int64_t segment) const { return (*this)[segment + 1] - (*this)[segment]; }

  int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

 private:
  const void* data_;
  bool wide_;
  int64_t segments_;
};

}  // namespace pyg::cpu
