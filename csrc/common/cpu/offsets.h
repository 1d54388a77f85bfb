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

  // Refuses offsets that decrease, or that do not run from 0 to `rows`.
  void check_covers(int64_t rows) const {
    bool is_valid = (*this)[0] == 0 && (*this)[segments_] == rows;
    for (int64_t i = 0; i < segments_; ++i) is_valid &= (*this)[i] <= (*this)[i + 1];
    if (!is_valid) throw BadIndex("pyg_lib: offsets do not cover their rows");
  }

 private:
  const void* data_;
  bool wide_;
  int64_t segments_;
};

}  // namespace pyg::cpu
