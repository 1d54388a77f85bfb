#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "common/check.h"

namespace pyg {

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64, kUInt8, kInt8, kInt16, kInt32, kInt64 };

// A view of a tensor that Python owns, valid for one call. `None` arrives as an absent view.
class Tensor {
 public:
  explicit Tensor(const DLTensor* tensor = nullptr) : tensor_(tensor) {}

  explicit operator bool() const { return tensor_ != nullptr; }

  // Null for an absent tensor.
  template <class T = void>
  T* data() const {
    if (!tensor_) return nullptr;
    return reinterpret_cast<T*>(static_cast<char*>(tensor_->data) + tensor_->byte_offset);
  }

  const DLTensor& raw() const { return *tensor_; }
  int rank() const { return tensor_->ndim; }
  int64_t size(int axis) const { return tensor_->shape[axis]; }
  // In elements. An axis of size 0 or 1 may report any stride.
  int64_t stride(int axis) const { return tensor_->strides[axis]; }
  int element_size() const { return tensor_->dtype.bits / 8; }
  int device() const { return tensor_->device.device_id; }
  bool shares_device(const Tensor& other) const {
    return tensor_->device.device_type == other.tensor_->device.device_type &&
           device() == other.device();
  }

  // Whether it has this shape, and the dtype and device of `like`.
  bool fits(const Tensor& like, std::initializer_list<int64_t> shape) const {
    const DLDataType mine = tensor_->dtype, theirs = like.tensor_->dtype;
    return std::equal(shape.begin(), shape.end(), tensor_->shape, tensor_->shape + rank()) &&
           mine.code == theirs.code && mine.bits == theirs.bits && shares_device(like);
  }

  DType dtype() const {
    const auto [code, bits, lanes] = tensor_->dtype;
    if (code == kDLFloat && bits == 16) return DType::kFloat16;
    if (code == kDLBfloat && bits == 16) return DType::kBFloat16;
    if (code == kDLFloat && bits == 32) return DType::kFloat32;
    if (code == kDLFloat && bits == 64) return DType::kFloat64;
    if (code == kDLUInt && bits == 8) return DType::kUInt8;
    if (code == kDLInt && bits == 8) return DType::kInt8;
    if (code == kDLInt && bits == 16) return DType::kInt16;
    if (code == kDLInt && bits == 32) return DType::kInt32;
    if (code == kDLInt && bits == 64) return DType::kInt64;
    fail("pyg_lib: no kernel takes DLPack type ", int{code}, " of ", int{bits}, " bits");
  }

 private:
  const DLTensor* tensor_;
};

// A matrix, or a stack of them, with its last two axes swapped.
class Transposed {
 public:
  explicit Transposed(Tensor tensor) : view_(tensor.raw()) {
    const int last = view_.ndim - 1;
    view_.shape = std::copy_n(view_.shape, view_.ndim, shape_) - view_.ndim;
    view_.strides = std::copy_n(view_.strides, view_.ndim, strides_) - view_.ndim;
    std::swap(shape_[last - 1], shape_[last]);
    std::swap(strides_[last - 1], strides_[last]);
  }
  Transposed(const Transposed&) = delete;
  Transposed& operator=(const Transposed&) = delete;

  operator Tensor() const { return Tensor(&view_); }

 private:
  DLTensor view_;
  int64_t shape_[3], strides_[3];
};

}  // namespace pyg
