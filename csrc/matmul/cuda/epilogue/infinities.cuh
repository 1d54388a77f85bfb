// 3xTF32 turns an infinity into NaN: it meets a low half of zero, or is subtracted from itself in a
// carry. Guarding each step would slow every product. So a finished tile is looked over once, and
// its few results that are not finite are worked out again with plain FMA.
#pragma once

#include <cstdint>

#include "matmul/cuda/mainloop/tiling.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

// The same in all lanes. It may be false for finite results whose total overflows.
template <class Tiling>
__device__ __forceinline__ bool are_all_finite(const typename Tiling::Results& results) {
  float totals[4] = {};
  for_each_result<Tiling>([&](int i, int j, int e) { totals[e] += results[i][j][e]; });
  return __all_sync(~0u, isfinite(totals[0] + totals[1] + (totals[2] + totals[3])));
}

// Replaces each result that is not finite, among the first `rows` x `columns` of the block, by
// `plain(row, column)`.
template <class Tiling, class Plain>
__device__ __forceinline__ void redo_non_finite(typename Tiling::Results& results, int rows,
                                                int columns, Plain plain) {
  constexpr int kAcross = Tiling::kWarpN / 8;
  static_assert(sizeof(results) <= 64 * sizeof(float));
  const auto number = [](int i, int j, int e) { return (i * kAcross + j) * 4 + e; };
  uint64_t left = 0;
  for_each_result<Tiling>([&](int i, int j, int e) {
    left |= uint64_t{!isfinite(results[i][j][e])} << number(i, j, e);
  });
  for (; left; left &= left - 1) {
    const int next = __ffsll(left) - 1;
    const int row = Tiling::warp_row() + next / 4 / kAcross * 16 + next % 4 / 2 * 8 + lane() / 4;
    const int column = Tiling::warp_column() + next / 4 % kAcross * 8 + lane() % 4 * 2 + next % 2;
    if (row >= rows || column >= columns) continue;
    const float value = plain(row, column);
    for_each_result<Tiling>([&](int i, int j, int e) {
      if (number(i, j, e) == next) results[i][j][e] = value;
    });
  }
  __syncwarp();
}

// `sum` plus a(k) * b(k) for each k below `depth`. A NaN is final, which keeps a diverged model
// quick.
template <class A, class B>
__device__ __forceinline__ float plain_dot(float sum, int64_t depth, A a, B b) {
#pragma unroll 1
  for (int64_t k = 0; k < depth && !isnan(sum); ++k) sum = fmaf(a(k), b(k), sum);
  return sum;
}

__device__ __forceinline__ float element_at(const Matrix& matrix, const RowIndex& index,
                                            int64_t row, int column) {
  if (index.rows) row = min(unsigned(index.rows[row]), index.last_row);
  return *matrix.at<float>(0, row, column);
}

// One result of segment_matmul. With two parts, the weights come from `pack_weights`.
template <int kParts>
__device__ __forceinline__ float plain_result(const MatmulProblem& problem, int type, int64_t row,
                                              int column) {
  const auto x = [&](int k) { return element_at(problem.x, problem.x_index, row, k); };
  const auto weight = [&](int k) {
    const int depth = k / 32 * (32 * kParts) + k % 32;  // Past the low halves.
    return problem.weight_is_transposed ? *problem.weight.at<float>(type, column, depth)
                                        : *problem.weight.at<float>(type, depth, column);
  };
  const float bias = problem.bias.data ? *problem.bias.at<float>(type, 0, column) : 0;
  return plain_dot(bias, problem.in_width, x, weight);
}

}  // namespace pyg::matmul
