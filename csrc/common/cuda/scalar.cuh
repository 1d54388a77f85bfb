// The floating types, alone and in the vectors that one access moves.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "common/integer.h"
#include "common/tensor.h"

namespace pyg {

// The type that arithmetic on T is done in.
template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T, int kSize_>
struct alignas(std::min<int>(16, sizeof(T) * kSize_)) Vector {
  using Element = T;
  static constexpr int kSize = kSize_;

  T elements[kSize];

  __device__ T& operator[](int i) { return elements[i]; }
  __device__ const T& operator[](int i) const { return elements[i]; }
};

// A vector's bytes in whole registers. As 16-bit elements they would take twice as many.
template <class V>
using Packed = std::conditional_t<(sizeof(V) < 4), V, Vector<uint32_t, ceil_div(sizeof(V), 4)>>;

template <class V>
__device__ __forceinline__ V unpack(const Packed<V>& packed) {
  V vector;
  memcpy(&vector, &packed, sizeof(V));
  return vector;
}

// Calls `function` with a `Vector` of `dtype` that is `bytes` long.
template <class Function>
auto with_vector_type(DType dtype, int bytes, Function function) {
  const auto with_size = [&](auto zero) {
    using T = decltype(zero);
    if (bytes == 16) return function(Vector<T, 16 / sizeof(T)>{});
    if constexpr (sizeof(T) < 8) {
      if (bytes == 8) return function(Vector<T, 8 / sizeof(T)>{});
    }
    if constexpr (sizeof(T) < 4) {
      if (bytes == 4) return function(Vector<T, 4 / sizeof(T)>{});
    }
    return function(Vector<T, 1>{});
  };
  if (dtype == DType::kFloat32) return with_size(float{});
  if (dtype == DType::kFloat64) return with_size(double{});
  if (dtype == DType::kFloat16) return with_size(__half{});
  if (dtype == DType::kBFloat16) return with_size(__nv_bfloat16{});
  fail("pyg_lib: this kernel takes only floating-point tensors");
}

}  // namespace pyg
