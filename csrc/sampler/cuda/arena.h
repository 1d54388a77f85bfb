#pragma once

#include <cstdint>

#include "common/integer.h"
#include "common/tensor.h"

namespace pyg::sampler {

// Lays arrays end to end in a tensor of bytes. Without the tensor, it only finds its length.
class Arena {
 public:
  explicit Arena(Tensor bytes = Tensor()) : base_(reinterpret_cast<uintptr_t>(bytes.data())) {}

  template <class T>
  T* take(int64_t count) {
    constexpr int kAlignment = 128;
    const uintptr_t address = base_ + used_;
    used_ += round_up(count * sizeof(T), kAlignment);
    return reinterpret_cast<T*>(address);
  }

  int64_t used() const { return used_; }

 private:
  uintptr_t base_;
  int64_t used_ = 0;
};

}  // namespace pyg::sampler
