// What decides between the kernels. It reads shapes and alignments, and was measured on Hopper.
#pragma once

#include <algorithm>
#include <type_traits>

#include "common/integer.h"
#include "matmul/cuda/mainloop/math.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

inline bool takes_sm90(const Context& context, bool pays) {
  return context.family == Family::kSm90 || (context.family == Family::kFastest && pays);
}

// TMA maps no empty matrix. Other rows than its own are copied, four bytes or more at a time, but
// plain TF32 leaves its rounding to TMA.
template <class Math>
bool sm90_can_load(const Matrix& matrix, const RowIndex& index, int64_t rows, int width) {
  if (rows == 0 || rows > INT32_MAX || width == 0 || matrix.row_stride == 0) return false;
  return !needs_copies(matrix, index) || (!std::is_same_v<Math, Tf32> && matrix.vector_bytes >= 4);
}

// The SM90 kernels pay if the product is wide, its types fill their tiles, and the work outweighs a
// dearer launch. Rows that they must copy have to be wider.
template <class Math>
bool sm90_pays(const Segments& segments, int k, int m, bool copies, bool has_weights) {
  const double width = 2.0 * k * m / std::max(k + m, 1);  // Of a square product that is as dense.
  int least_width = copies ? 132 : 88, least_rows = 256;
  if constexpr (kIsTriple<Math>) {  // It is bound by arithmetic much sooner.
    least_width = copies ? 56 : 48;
    if (has_weights) least_rows = 512;  // To repay splitting them.
    if (width < 96) least_rows = 1024;
  }
  return width >= least_width && segments.rows / segments.types >= least_rows &&
         1.0 * segments.rows * k * m >= 1 << 30;
}

// The columns of the SM90 tile that covers a width soonest. Each tile costs 56 more than it has.
inline int sm90_columns(int width) {
  const auto cost = [&](int columns) { return ceil_div(width, columns) * int64_t{columns + 56}; };
  return std::min({128, 192, 256}, [&](int a, int b) { return cost(a) < cost(b); });
}

// Spans gain where rows would move in small pieces, and for 3xTF32 also by skipping empty columns.
// They are not swizzled, so rows of whole lines would all start in one bank.
template <class Math>
bool spans_pay(const Segments& segments, const Matrix& a, const Matrix& b) {
  const auto are_lines = [](const Matrix& rows) {
    return rows.row_stride * sizeof(typename Math::Element) % 128 == 0;
  };
  return (kIsTriple<Math> || std::min(a.vector_bytes, b.vector_bytes) < 16) && !are_lines(a) &&
         !are_lines(b) && segments.rows / segments.types >= 64;
}

// The weight gradient's other kernels are faster if they move words, and fill their tiles.
inline bool fills_outer_tiles(const OuterProblem& p) {
  const int k = p.a_width, m = p.b_width;
  const int loaded = std::max(k, m) <= 32 ? 32 + 32 : ceil_div(m, 64) * (round_up(k, 64) + 64);
  return 4 * (k + m) > 3 * loaded && std::max(p.a.vector_bytes, p.b.vector_bytes) >= 4;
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
