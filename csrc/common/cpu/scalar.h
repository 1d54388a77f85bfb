// The floating types. Conversions have no branches, so that loops over them vectorise.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/cpu/isa.h"
#include "common/tensor.h"

namespace pyg::cpu {

template <class To, class From>
PYG_INLINE To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

class BFloat16 {
 public:
  PYG_INLINE explicit BFloat16(float value) {
    const auto bits = bit_cast<uint32_t>(value);
    const uint32_t nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    bits_ = (value != value ? 0x7fc00000 : nearest_even) >> 16;
  }

  PYG_INLINE operator float() const { return bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

class Float16 {
 public:
  PYG_INLINE explicit Float16(float value) {
    const auto bits = bit_cast<uint32_t>(value);
    const int32_t size = bits & 0x7fffffff;
    const int32_t normal = (size - kExponentGap + 0xfff + (size >> 13 & 1)) >> 13;
    // The last place of 0.5f is worth one subnormal step, so this addition does the rounding.
    const int32_t subnormal = bit_cast<int32_t>(bit_cast<float>(size) + 0.5f) - 0x3f000000;
    const int32_t finite = size < kExponentGap + (1 << 23) ? subnormal : normal;
    const int32_t saturated = finite < kInfinity ? finite : kInfinity;
    bits_ = (bits >> 16 & 0x8000) | (size > 0x7f800000 ? kNan : saturated);
  }

  PYG_INLINE operator float() const {
    const int32_t size = bits_ & 0x7fff;
    const int32_t normal = (size << 13) + (size < kInfinity ? kExponentGap : 2 * kExponentGap);
    const int32_t subnormal = bit_cast<int32_t>(size * 0x1p-24f);
    return bit_cast<float>((bits_ & 0x8000u) << 16 | (size < 1 << 10 ? subnormal : normal));
  }

 private:
  static constexpr int32_t kExponentGap = (127 - 15) << 23;
  static constexpr int32_t kInfinity = 0x7c00;
  static constexpr int32_t kNan = 0x7e00;

  uint16_t bits_;
};

// The type that arithmetic on T is done in.
template <class T>
using Compute = std::conditional_t<std::is_same_v<std::remove_const_t<T>, double>, double, float>;

// Calls `function` with a zero of the C++ type for `dtype`.
template <class Function>
void with_floating_type(DType dtype, Function function) {
  if (dtype == DType::kFloat32) return function(0.0f);
  if (dtype == DType::kFloat64) return function(0.0);
  if (dtype == DType::kFloat16) return function(Float16(0));
  if (dtype == DType::kBFloat16) return function(BFloat16(0));
  fail("pyg_lib: this kernel takes only floating-point tensors");
}

}  // namespace pyg::cpu
