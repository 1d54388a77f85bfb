#pragma once

#include <cuda_runtime.h>

namespace pyg {

// For `value` >= 0.
template <class T, class U>
__host__ __device__ constexpr auto ceil_div(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T, class U>
__host__ __device__ constexpr auto round_up(T value, U multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace pyg
