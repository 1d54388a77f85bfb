// Lists of small products: the blocks of all pairs share one pass over the threads. Pairs of more
// rows than the limit are left to the caller, so no sum here is long enough to be cut.
#include <cstdint>
#include <vector>

#include "common/cpu/parallel.h"
#include "common/cpu/scalar.h"
#include "matmul/cpu/block.h"
#include "matmul/products.h"

namespace pyg::cpu {
namespace {

template <class T>
Matrix<T> as_row(Tensor vector) {
  if (!vector || !vector.data()) return {};
  return {vector.data<T>(), 1, vector.size(0), 0, vector.stride(0)};
}

template <class T, class Describe>
void multiply_all(const Options& options, const std::vector<Pair>& pairs, Describe describe) {
  struct Block {
    Product<T> product;
    int64_t row, column;
  };
  std::vector<Block> blocks;
  blocks.reserve(pairs.size());
  for (const Pair& pair : pairs) {
    if (pair.left.size(0) > options.row_limit) continue;
    const Product<T> product = describe(pair);
    const int64_t rows = std::max(product.out.rows, product.column_sums.rows);
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      for (int64_t column = 0; column < product.out.columns; column += kBlockColumns) {
        blocks.push_back({product, row, column});
      }
    }
  }
  const auto cycles = [&](int64_t i) {
    const Product<T>& product = blocks[i].product;
    return block_cycles(product.a.rows, product.a.columns, product.b.columns);
  };
  parallel_for(blocks.size(), options.threads, cycles, [&](int64_t i) {
    multiply_block(blocks[i].product, blocks[i].row, blocks[i].column);
  });
}

// Blocks write contiguous rows, so a result that is stored by columns is computed transposed. Its
// column sums then take a product of their own, over no columns of the left.
template <class T>
Product<T> describe_outer(const Pair& pair, bool sums_only) {
  const Matrix<T> left = matrix<T>(pair.left), right = matrix<T>(pair.right),
                  out = matrix<T>(pair.out);
  const bool by_columns = out.columns > 1 && out.column_stride != 1 && out.rows > 0;
  if (sums_only) {
    if (!by_columns) return {};
    return {
        left.transposed().slice_rows(0, 0), right, {}, out.slice_rows(0, 0), as_row<T>(pair.row)};
  }
  if (by_columns) return {right.transposed(), left, {}, out.transposed(), {}};
  return {left.transposed(), right, {}, out, as_row<T>(pair.row)};
}

}  // namespace
}  // namespace pyg::cpu

void pyg::grouped_matmul(const Options& options, const std::vector<Pair>& pairs) {
  using namespace cpu;
  with_floating_type(pairs.at(0).out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    multiply_all<T>(options, pairs, [](const Pair& pair) -> Product<T> {
      return {matrix<T>(pair.left),
              matrix<T>(pair.right),
              as_row<T>(pair.row),
              matrix<T>(pair.out),
              {}};
    });
  });
}

void pyg::grouped_outer(const Options& options, const std::vector<Pair>& pairs) {
  using namespace cpu;
  with_floating_type(pairs.at(0).out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    for (const bool sums_only : {false, true}) {
      multiply_all<T>(options, pairs,
                      [&](const Pair& pair) { return describe_outer<T>(pair, sums_only); });
    }
  });
}
