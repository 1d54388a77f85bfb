#pragma once

#include <cstdint>
#include <type_traits>

#include "common/portable.h"

namespace pyg::sampler {

// A time of any dtype, exactly: the nearest double, and what that leaves out of a long integer.
// `as_instants` in _kernels/types/times.py makes the same.
struct Instant {
  double nearest, rest;

  template <class T>
  PYG_PORTABLE static Instant of(T time) {
    if constexpr (std::is_floating_point_v<T>) {
      return {time, 0};
    } else {
      // Both parts fit a double, so the error of their sum does too (Dekker, 1971).
      const double high = time & ~T{0x7ff}, low = time & 0x7ff, sum = high + low;
      return {sum, low - (sum - high)};
    }
  }

  PYG_PORTABLE bool operator<=(Instant other) const {
    return nearest == other.nearest ? rest <= other.rest : nearest < other.nearest;
  }
};

}  // namespace pyg::sampler
