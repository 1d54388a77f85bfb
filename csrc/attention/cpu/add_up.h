#pragma once

#include <cstdint>

#include "common/cpu/isa.h"

namespace pyg::attention {

// Separate sums let the compiler use vectors without changing the order of any addition.
template <int kSums, class C, class Term>
PYG_INLINE C add_up(int64_t first, int64_t end, Term term) {
  C total = 0;
  if (end - first >= kSums) {
    C sums[kSums] = {};
    for (; first + kSums <= end; first += kSums) {
      for (int i = 0; i < kSums; ++i) sums[i] += term(first + i);
    }
#pragma GCC unroll 4
    for (int half = kSums / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
    }
    total = sums[0];
  }
  if constexpr (kSums > 1) total += add_up<kSums / 4, C>(first, end, term);
  return total;
}

}  // namespace pyg::attention
