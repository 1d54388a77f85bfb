#pragma once

// nvcc lets device code call these too, since they are constexpr.
namespace pyg {

// For `value` >= 0.
template <class T, class U>
constexpr auto ceil_div(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T, class U>
constexpr auto round_up(T value, U multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace pyg
