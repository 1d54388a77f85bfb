// Blocks that are too small to repay a pass of their own. A few whole rows are staged in the cache,
// and the micro-kernel takes one block of them after another.
//
// It reads and writes whole vectors, and so overruns a block's columns. What it reads there reaches
// only padding, and what it writes there the next block overwrites.
#include <cstdint>
#include <utility>
#include <vector>

#include "blocks/products.h"
#include "blocks/view.h"
#include "matmul/cpu/copy.h"
#include "matmul/cpu/outer.h"
#include "matmul/cpu/tile.h"

namespace pyg::cpu {
namespace {

constexpr int64_t kMostSide = 128;
constexpr int64_t kStepRows = 8 * kTileRows;
constexpr int64_t kPieceRows = 32 * kStepRows;

template <class From, class To>
void copy(Matrix<From> from, Matrix<To> to) {
  with_isa([&](auto isa) { decltype(isa)::template call<copy_rows<From, To>>(from, to); });
}

// A matrix of zeros, with room for the overrun in each row.
template <class C>
class Padded {
 public:
  Padded(int64_t rows, int64_t columns)
      : columns_(columns),
        stride_(round_up(columns + vector_bytes() / sizeof(C) - 1, vector_bytes() / sizeof(C))),
        values_(rows * stride_) {}

  Matrix<C> rows(int64_t first, int64_t count) {
    return {values_.data() + first * stride_, count, columns_, stride_, 1};
  }

  template <class T>
  Matrix<C> copy_of(Matrix<T> matrix) {
    copy(matrix, rows(0, matrix.rows));
    return rows(0, matrix.rows);
  }

  // The left operand is read element by element, so it seldom needs a copy.
  template <class T>
  Matrix<C> as_left(Matrix<T> matrix) {
    if constexpr (std::is_same_v<T, C>) {
      if (!matrix.is_indexed()) return matrix;
    }
    return copy_of(matrix);
  }

 private:
  int64_t columns_, stride_;
  std::vector<C> values_;
};

// How far each operand moves on from one block to the next.
struct Steps {
  int64_t blocks, a, b, addend, out;
};

template <class C, int kBytes>
PYG_INLINE void multiply_blocks(Operands<C> operands, const Steps steps) {
  operands.diagonal = kEveryColumn;  // As a constant, it costs nothing.
  for (int64_t block = 0; block < steps.blocks; ++block) {
    multiply_tiles<C, kBytes>(operands, 0);
    if (block + 1 == steps.blocks) return;
    operands.a.data += steps.a, operands.b.data += steps.b;
    operands.addend.data += steps.addend, operands.out.data += steps.out;
  }
}

// The shortest vector that covers a block's row, as far as the CPU has it.
template <class C>
int bytes_for(int64_t width) {
  return std::min(width * sizeof(C) <= 16 ? 16 : width * sizeof(C) <= 32 ? 32 : 64, vector_bytes());
}

// `operands` are the first block's.
template <class C>
void multiply(const Operands<C>& operands, const Steps& steps) {
  with_isa([&](auto isa) {
    using Isa = decltype(isa);
    constexpr int kMost = Isa::kVectorBytes;
    const int bytes = bytes_for<C>(operands.out.columns);
    if (bytes == kMost) return Isa::template call<multiply_blocks<C, kMost>>(operands, steps);
    if (bytes == 16) return Isa::template call<multiply_blocks<C, 16>>(operands, steps);
    Isa::template call<multiply_blocks<C, std::min(32, kMost)>>(operands, steps);
  });
}

// Some rows of one type, times its blocks.
template <class T>
void multiply_rows(Matrix<T> x, Tensor weight, Matrix<T> out) {
  using C = Compute<T>;
  const int64_t blocks = weight.size(0), depth = weight.size(1), width = weight.size(2);
  const int64_t step_rows = std::min(kStepRows, x.rows);
  Padded<C> weights(blocks * depth, width), inputs(step_rows, x.columns),
      results(step_rows, out.columns);
  for (int64_t block = 0; block < blocks; ++block) {
    copy(matrix<T>(weight, block), weights.rows(block * depth, depth));
  }
  C zeros[kMostSide] = {};
  const auto multiply_into = [&](Matrix<T> rows, Matrix<C> to) {
    const Matrix<C> a = inputs.as_left(rows).slice_columns(0, depth), b = weights.rows(0, depth);
    multiply<C>({a, b, {zeros, a.rows, width, 0, 1}, to.slice_columns(0, width)},
                {blocks, depth, depth * b.row_stride, 0, width});
  };
  for (int64_t first = 0; first < x.rows; first += kStepRows) {
    const Matrix<T> rows = x.slice_rows(first, kStepRows), to = out.slice_rows(first, kStepRows);
    if constexpr (std::is_same_v<T, C>) {
      if (width * sizeof(C) % bytes_for<C>(width) == 0) {  // Nothing overruns.
        multiply_into(rows, to);
        continue;
      }
    }
    multiply_into(rows, results.rows(0, to.rows));
    copy(results.rows(0, to.rows), to);
  }
}

// For `sum_over_types`, whose result has the blocks one below the other.
struct SmallOuter {
  static constexpr int64_t blocks = 1;

  int64_t count, depth, width;

  int64_t cycles(int64_t rows) const { return (rows + 8) * count * (depth + 2) * (width / 8 + 1); }

  template <class T, class Out>
  void operator()(const Product<T, Out>& product, int64_t) const {
    using C = Compute<T>;
    const Matrix<T> a = product.a.transposed(), b = product.b;
    const int64_t height = a.columns, step_rows = std::min(kStepRows, a.rows);
    Padded<C> lefts(step_rows, height), rights(step_rows, b.columns), results(height, width);
    const Matrix<C> sums = results.rows(0, height), top = results.rows(0, depth);
    std::vector<double> total(height * width);
    for (int64_t first = 0; first < a.rows; first += kStepRows) {
      const int64_t rows = std::min(kStepRows, a.rows - first);
      const Matrix<C> left = lefts.as_left(a.slice_rows(first, rows));
      const Matrix<C> right = rights.copy_of(b.slice_rows(first, rows));
      multiply<C>(
          {left.slice_columns(0, depth).transposed(), right.slice_columns(0, width), top, top},
          {count, depth, width, depth * top.row_stride, depth * top.row_stride});
      // As in block.cpp, a long sum goes on in double.
      if ((first + rows) % kPieceRows && first + rows < a.rows) continue;
      for (int64_t i = 0; i < height; ++i) {
        C* const row = sums.at(i, 0);
        for (int64_t j = 0; j < width; ++j) total[i * width + j] += std::exchange(row[j], 0);
      }
    }
    copy(Matrix<double>{total.data(), height, width, width, 1}, product.out);
  }
};

}  // namespace
}  // namespace pyg::cpu

bool pyg::small_block_matmul(const Options& options, Tensor x, Tensor offsets, Tensor weight,
                             Tensor out, Tensor x_index) {
  using namespace cpu;
  if (std::max(weight.size(2), weight.size(3)) > kMostSide) return false;
  const Offsets ptr(offsets);
  ptr.check_covers(out.size(0));
  prefer_huge_pages(out);
  std::vector<Piece> pieces;
  for (int64_t type = 0; type < ptr.segments(); ++type) {
    cut_segment(ptr, type, kPieceRows, pieces);
  }
  const auto cycles = [&](int64_t i) {
    return (pieces[i].rows + 8) * x.size(1) * (weight.size(3) / 8 + 2);
  };
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Matrix<T> inputs = indexed_matrix<T>(x, x_index), results = matrix<T>(out);
    parallel_for(pieces.size(), options.threads, cycles, [&](int64_t i) {
      const auto [type, first, rows] = pieces[i];
      multiply_rows(inputs.slice_rows(first, rows), View(weight).select(0, type),
                    results.slice_rows(first, rows));
    });
  });
  return true;
}

bool pyg::small_block_outer(const Options& options, Tensor a, Tensor offsets, Tensor b, Tensor out,
                            Tensor b_index) {
  using namespace cpu;
  if (std::max(out.size(2), out.size(3)) > kMostSide) return false;
  const Offsets ptr(offsets);
  ptr.check_covers(a.size(0));
  with_floating_type(a.dtype(), [&](auto zero) {
    using T = decltype(zero);
    sum_over_types(options, matrix<T>(a), ptr, indexed_matrix<T>(b, b_index), View(out).flatten(1),
                   Tensor(), SmallOuter{out.size(1), out.size(2), out.size(3)});
  });
  return true;
}
