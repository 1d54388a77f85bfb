#pragma once

#include <cmath>
#include <cstdint>

#include "common/cpu/scalar.h"

namespace pyg::cpu {

// e^x for x <= 0, within two units in the last place; 0 where that is not a normal float. It has no
// branch and no call, so that loops over it vectorise.
PYG_INLINE float exp_of_negative(float x) {
  constexpr float kLowest = -87.33f, kRounder = 0x1.8p23f;
  const float clamped = x < kLowest ? kLowest : x;
  // x = n ln 2 + r. The addition leaves n in the low bits, and ln 2 comes in two parts.
  const float shifted = clamped * 1.44269504f + kRounder, n = shifted - kRounder;
  const float r = clamped - n * 0.693359375f + n * 2.12194440e-4f;
  float series = 1.0f / 5040;
  for (const float factorial : {720, 120, 24, 6, 2, 1, 1}) series = series * r + 1 / factorial;
  const float power = bit_cast<float>((bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < kLowest ? 0 : series * power;
}

PYG_INLINE double exp_of_negative(double x) { return std::exp(x); }

}  // namespace pyg::cpu
