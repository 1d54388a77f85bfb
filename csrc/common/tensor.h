#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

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

}  // namespace pyg
