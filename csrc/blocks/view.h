#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "common/tensor.h"

namespace pyg {

// Another look at the memory of a tensor of up to four axes.
class View {
 public:
  explicit View(Tensor tensor) : view_(tensor.raw()) {
    view_.shape = std::copy_n(view_.shape, view_.ndim, shape_) - view_.ndim;
    view_.strides = std::copy_n(view_.strides, view_.ndim, strides_) - view_.ndim;
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  operator Tensor() const { return Tensor(&view_); }

  View& narrow(int axis, int64_t first, int64_t size) {
    if (view_.data) view_.byte_offset += first * strides_[axis] * (view_.dtype.bits / 8);
    shape_[axis] = size;
    return *this;
  }

  View& select(int axis, int64_t index) {
    narrow(axis, index, 1);
    std::copy(shape_ + axis + 1, shape_ + view_.ndim, shape_ + axis);
    std::copy(strides_ + axis + 1, strides_ + view_.ndim, strides_ + axis);
    --view_.ndim;
    return *this;
  }

  // Joins an axis and the next, which must lie contiguously within it.
  View& flatten(int axis) {
    if (shape_[axis + 1] == 1) return select(axis + 1, 0);  // Its stride may be anything.
    shape_[axis + 1] *= shape_[axis];
    return select(axis, 0);
  }

  View& transpose(int axis, int other) {
    std::swap(shape_[axis], shape_[other]);
    std::swap(strides_[axis], strides_[other]);
    return *this;
  }

 private:
  DLTensor view_;
  int64_t shape_[4], strides_[4];
};

}  // namespace pyg
