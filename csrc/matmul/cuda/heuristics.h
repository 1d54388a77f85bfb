// What decides between the kernels. It reads shapes alone, and was measured on an H100.
#pragma once

#include <algorithm>
#include <type_traits>

#include "matmul/cuda/mainloop/math.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

inline bool takes_sm90(const Context& context, bool pays) {
  return context.family == Family::kSm90 || (context.family == Family::kFastest && pays);
}

// Plain TF32 leaves its rounding to TMA, which gathered rows do not pass. TMA maps no empty matrix.
template <class Math, class Problem>
bool sm90_can_run(const Problem& problem, int k) {
  return !(std::is_same_v<Math, Tf32> && problem.gathers()) && problem.segments.rows > 0 && k > 0;
}

// Where memory is the limit, the SM80 kernels are as fast as the SM90 ones. Those pay if the
// product is wide, its types fill their tiles, and the work outweighs a dearer launch.
template <class Math>
bool sm90_pays(const Segments& segments, int k, int m) {
  const int64_t type_rows = segments.rows / segments.types;
  const double width = 2.0 * k * m / std::max(k + m, 1);  // Of a square product that is as dense.
  // 3xTF32 is bound by arithmetic much sooner, but has to repay the splitting of its weights.
  const bool suits =
      kIsTriple<Math> ? width >= 64 && type_rows >= 1024 : width >= 192 && type_rows >= 256;
  return suits && 1.0 * segments.rows * k * m >= 1 << 30;
}

// Whether tiles of 64 serve a width better than tiles of 128. Only 3xTF32 minds half an empty tile.
template <class Math>
bool prefers_64(int width) {
  return width <= 64 || (kIsTriple<Math> && width <= 320 && (width - 1) % 128 < 64);
}

// A pair that keeps the device busy by itself is better off with the kernel for its own widths.
inline bool stands_alone(const Segments& segments, int k, int m) {
  return segments.rows * std::max(k, m) >= 1 << 23;
}

}  // namespace pyg::matmul
