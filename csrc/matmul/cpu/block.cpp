#include "matmul/cpu/block.h"

#include <memory>
#include <type_traits>

#include "matmul/cpu/copy.h"
#include "matmul/cpu/tile.h"

namespace pyg::cpu {
namespace {

static_assert(kBlockRows % kTileRows == 0);

// Sums have three levels, so that their error does not grow with their length: a step is added up
// in registers, the steps of a span in the compute type, and the spans in double.
constexpr int64_t kStep = 128;
constexpr int64_t kSpan = 16 * kStep;

// Holds any one matrix of a block's step, with rows that start on a cache line.
template <class T>
class Buffer {
 public:
  Matrix<T> shaped(int64_t rows, int64_t columns) {
    return {data_, rows, columns, row_stride(columns), 1};
  }

 private:
  static constexpr int64_t kLine = 64 / sizeof(T);
  static constexpr int64_t kShortSide = std::max(kStep, kBlockColumns), kLongSide = kBlockRows + 1;

  // An odd number of lines per row spreads a column over all of the cache's sets.
  static int64_t row_stride(int64_t columns) { return (ceil_div(columns, kLine) | 1) * kLine; }

  alignas(64) T data_[(kShortSide + 2 * kLine) * (kLongSide + 2 * kLine)];
};

template <class C>
struct Scratch {
  Buffer<C> a, b, bias, converted, result;
  Buffer<double> total;

  static Scratch& of_this_thread() {
    thread_local const auto scratch = std::make_unique<Scratch>();
    return *scratch;
  }
};

template <class Isa, class T>
class BlockMultiplier {
  using C = Compute<T>;
  static constexpr int kLanes = Isa::kVectorBytes / sizeof(C);

 public:
  template <class Out>
  void run(const Product<T, Out>& product) {
    const Matrix<T> a = product.a, b = product.b, bias = product.bias;
    const Matrix<Out> out = product.out, column_sums = product.column_sums;
    const bool is_long = b.rows > kSpan;
    diagonal_ = product.diagonal;
    if constexpr (std::is_same_v<Out, C>) {
      if (!is_long && !out.is_indexed() && out.columns % kLanes == 0)
        return multiply(a, b, bias, out, column_sums);
    }

    // The column sums ride along as a last row.
    const Matrix<C> result = scratch_.result.shaped(out.rows + column_sums.rows, out.columns);
    const auto multiply_span = [&](int64_t k) {
      multiply(a.slice_columns(k, kSpan), b.slice_rows(k, kSpan), bias.slice_rows(0, k == 0),
               result.slice_rows(0, out.rows), result.slice_rows(out.rows, 1));
    };
    multiply_span(0);
    if (is_long) {
      const Matrix<double> total = scratch_.total.shaped(result.rows, result.columns);
      copy(result, total);
      for (int64_t k = kSpan; k < b.rows; k += kSpan) {
        multiply_span(k);
        for (int64_t i = 0; i < total.rows; ++i) {
          for (int64_t j = 0; j < total.columns; ++j) total.at(i, 0)[j] += result.at(i, 0)[j];
        }
      }
      copy(total, result);
    }
    copy(result.slice_rows(0, out.rows), out);
    copy(result.slice_rows(out.rows, 1), column_sums);
  }

 private:
  // At most one span, into rows that can be written in whole vectors.
  void multiply(Matrix<T> a, Matrix<T> b, Matrix<T> bias, Matrix<C> out, Matrix<C> column_sums) {
    static C one = 1, zero_row[kBlockColumns] = {};
    const Matrix<C> ones{&one, 1, kStep, 0, 0}, zeros{zero_row, 1, kBlockColumns, 0, 1};
    Matrix<C> start = bias.rows ? stage(bias, scratch_.bias) : zeros;
    start.row_stride = 0;

    // With nothing to sum, one step still writes the bias or the zeros.
    for (int64_t k = 0; k == 0 || k < b.rows; k += kStep) {
      const Matrix<C> left = left_operand(a.slice_columns(k, kStep));
      const Matrix<C> right = right_operand(b.slice_rows(k, kStep), out.rows);
      multiply_step({left, right, k ? out : start, out, diagonal_});
      if (column_sums.rows) multiply_step({ones, right, k ? column_sums : zeros, column_sums});
    }
  }

  Matrix<C> left_operand(Matrix<T> a) {
    // Read in place, a tile of a transposed matrix would keep to a few cache sets.
    if (a.is_column_major() || a.column_index)
      return stage(a.transposed(), scratch_.a).transposed();
    if constexpr (std::is_same_v<T, C>) {
      if (!a.is_indexed()) return a;
    }
    return stage(a, scratch_.a);
  }

  Matrix<C> right_operand(Matrix<T> b, [[maybe_unused]] int64_t rows) {
    if constexpr (std::is_same_v<T, C>) {
      const bool wants_a_copy = rows > 2 * kTileRows || b.is_indexed();
      if (b.column_stride == 1 && b.columns % kLanes == 0 && !wants_a_copy) return b;
    }
    return stage(b, scratch_.b);
  }

  // A copy in the compute type, with contiguous rows that can be read in whole vectors.
  Matrix<C> stage(Matrix<T> matrix, Buffer<C>& buffer) {
    const Matrix<C> staged = buffer.shaped(matrix.rows, matrix.columns);
    if (!matrix.is_column_major()) {
      copy(matrix, staged);
    } else if constexpr (std::is_same_v<T, C>) {
      Isa::template call<copy_columns<C>>(matrix, staged);
    } else {
      const Matrix<C> converted = scratch_.converted.shaped(matrix.columns, matrix.rows);
      copy(matrix.transposed(), converted);
      Isa::template call<copy_columns<C>>(converted.transposed(), staged);
    }
    return staged;
  }

  template <class From, class To>
  static void copy(Matrix<From> from, Matrix<To> to) {
    Isa::template call<copy_rows<From, To>>(from, to);
  }

  static void multiply_step(const Operands<C>& operands) {
    Isa::template call<multiply_tiles<C, Isa::kVectorBytes>>(operands, 0);
  }

  Scratch<C>& scratch_ = Scratch<C>::of_this_thread();
  int64_t diagonal_ = 0;
};

}  // namespace

template <class T, class Out>
void multiply_block(const Product<T, Out>& product, int64_t row, int64_t column) {
  const auto rows = [&](auto matrix) { return matrix.slice_rows(row, kBlockRows); };
  const auto columns = [&](auto matrix) { return matrix.slice_columns(column, kBlockColumns); };
  const auto& [a, b, bias, out, column_sums, diagonal] = product;
  const Product<T, Out> block{rows(a),
                              columns(b),
                              columns(bias),
                              rows(columns(out)),
                              columns(column_sums).slice_rows(0, row == 0),
                              diagonal + row - column};
  with_isa([&](auto isa) { BlockMultiplier<decltype(isa), T>().run(block); });
}

template void multiply_block(const Product<double>&, int64_t, int64_t);
template void multiply_block(const Product<float>&, int64_t, int64_t);
template void multiply_block(const Product<Float16>&, int64_t, int64_t);
template void multiply_block(const Product<Float16, float>&, int64_t, int64_t);
template void multiply_block(const Product<BFloat16>&, int64_t, int64_t);
template void multiply_block(const Product<BFloat16, float>&, int64_t, int64_t);

}  // namespace pyg::cpu
