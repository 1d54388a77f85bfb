#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "common/export.h"
#include "sampler/instant.h"

namespace pyg::sampler {

// A vector of any real dtype and stride, read where it lies, or none at all.
class Reals {
 public:
  // An unsigned integer arrives as the signed one of its width, and a flag.
  explicit Reals(ArgumentReader& reader) {
    if (const auto tensor = reader.read<Tensor>()) {
      data_ = tensor.data();
      size_ = tensor.size(0);
      stride_ = tensor.stride(0);
      dtype_ = tensor.dtype();
    }
    is_unsigned_ = reader.read<bool>();
  }

  constexpr explicit operator bool() const { return size_ >= 0; }
  constexpr int64_t size() const { return size_; }

  __device__ Instant operator[](int64_t i) const {
    if (dtype_ == DType::kInt64) return integer<int64_t>(i);
    if (dtype_ == DType::kFloat32) return Instant::of(load<float>(i));
    if (dtype_ == DType::kFloat64) return Instant::of(load<double>(i));
    if (dtype_ == DType::kInt32) return integer<int32_t>(i);
    if (dtype_ == DType::kInt16) return integer<int16_t>(i);
    if (dtype_ == DType::kInt8) return integer<int8_t>(i);
    return Instant::of(dtype_ == DType::kFloat16 ? __half2float(load<__half>(i))
                                                 : __bfloat162float(load<__nv_bfloat16>(i)));
  }

 private:
  template <class T>
  __device__ T load(int64_t i) const {
    return static_cast<const T*>(data_)[i * stride_];
  }

  template <class T>
  __device__ Instant integer(int64_t i) const {
    const T bits = load<T>(i);
    return is_unsigned_ ? Instant::of<uint64_t>(std::make_unsigned_t<T>(bits))
                        : Instant::of<int64_t>(bits);
  }

  const void* data_ = nullptr;
  int64_t size_ = -1, stride_ = 0;
  DType dtype_ = DType::kInt64;
  bool is_unsigned_;
};

}  // namespace pyg::sampler
