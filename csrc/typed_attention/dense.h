// Contiguous tensors, as the passes and their steps see them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "common/portable.h"
#include "common/tensor.h"

namespace pyg::typed_attention {

inline int32_t* ints(Tensor vector) { return vector.data<int32_t>(); }

// Calls `function` with a zero of float or double.
template <class Function>
void with_wide_type(Tensor tensor, Function function) {
  if (tensor.dtype() == DType::kFloat64) return function(0.0);
  check(tensor.dtype() == DType::kFloat32, "pyg_lib: this kernel takes only float32 and float64");
  function(0.0f);
}

template <class C>
struct Dense {
  C* data;
  int64_t columns;

  explicit Dense(Tensor matrix) : data(matrix.data<C>()), columns(matrix.size(1)) {}

  PYG_PORTABLE C& operator()(int64_t row, int64_t column) const {
    return data[row * columns + column];
  }
};

// The elements from `first` on, in another shape.
class Reshaped {
 public:
  Reshaped(Tensor tensor, std::initializer_list<int64_t> shape, int64_t first = 0)
      : view_(tensor.raw()) {
    view_.ndim = shape.size(), view_.shape = shape_, view_.strides = strides_;
    view_.byte_offset += first * tensor.element_size();
    std::copy(shape.begin(), shape.end(), shape_);
    for (int64_t axis = view_.ndim - 1, stride = 1; axis >= 0; stride *= shape_[axis--]) {
      strides_[axis] = stride;
    }
  }
  Reshaped(const Reshaped&) = delete;
  Reshaped& operator=(const Reshaped&) = delete;

  operator Tensor() const { return Tensor(&view_); }

 private:
  DLTensor view_;
  int64_t shape_[3], strides_[3];
};

}  // namespace pyg::typed_attention
