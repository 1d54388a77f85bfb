// The unit of work: a block of one product's output, small enough for one core's L2 cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/cpu/matrix.h"
#include "common/integer.h"

namespace pyg::cpu {

constexpr int64_t kBlockRows = 264;  // Whole tiles, and enough for a width of 256.
constexpr int64_t kBlockColumns = 128;
constexpr int64_t kEveryColumn = INT64_MIN / 2;

// out = a · b + bias, and column_sums = 1ᵀ · b. The rows of the results are contiguous. `bias` and
// `column_sums` have one row, or none if absent.
template <class T, class Out = T>
struct Product {
  Matrix<T> a, b, bias;
  Matrix<Out> out, column_sums;
  // Row i is wanted only from column `i + diagonal` on. What lies before that is left undefined.
  int64_t diagonal = kEveryColumn;
};

// Computes the block that starts at this row and column of the output.
template <class T, class Out>
void multiply_block(const Product<T, Out>& product, int64_t row, int64_t column);

// For one block of a product of this shape: the arithmetic, a pass over each matrix, and start-up.
inline int64_t block_cycles(int64_t rows, int64_t depth, int64_t columns) {
  const int64_t m = std::min(rows, kBlockRows), n = std::min(columns, kBlockColumns);
  return m * depth * n / 16 + (m * depth + depth * n + m * n) / 2 + 200;
}

}  // namespace pyg::cpu
