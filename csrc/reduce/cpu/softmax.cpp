// The softmax of x[index[e]] over the entries e of each segment, into the same rows of `out`.
#include "common/cpu/pages.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cpu/exp.h"
#include "reduce/cpu/gathered.h"
#include "reduce/cpu/reduce.h"
#include "reduce/gathers.h"

namespace pyg::cpu {
namespace {

template <class T>
struct SoftmaxOp {
  using C = Compute<T>;
  using Cell = reduction::Exponentials<double>;  // So that the error does not grow with the pieces.
  static constexpr bool kWritesRows = true;

  Gathered<T> x;
  Matrix<T> out;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    C shifts[Span::kMostColumns], sums[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j)
      shifts[j] = reduction::Exponentials<C>().shift, sums[j] = 0;
    x.for_each(piece, span.left, [&](int64_t, const T* __restrict row) PYG_INLINE_LAMBDA {
      for (int64_t j = 0; j < span.columns; ++j) shifts[j] = std::max(shifts[j], C(row[j]));
    });
    x.for_each(piece, span.left, [&](int64_t, const T* __restrict row) PYG_INLINE_LAMBDA {
      for (int64_t j = 0; j < span.columns; ++j) sums[j] += exp_of_negative(C(row[j]) - shifts[j]);
    });
    for (int64_t j = 0; j < span.columns; ++j) cells[j] = {shifts[j], sums[j]};
  }

  PYG_INLINE void finish(const Piece& piece, int64_t, Span span, const Cell* cells) const {
    C shifts[Span::kMostColumns], shares[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j)
      shifts[j] = cells[j].shift, shares[j] = cells[j].sum == 0 ? 0 : 1 / C(cells[j].sum);
    x.for_each(piece, span.left, [&](int64_t entry, const T* __restrict row) PYG_INLINE_LAMBDA {
      T* __restrict result = out.at(x.row(entry), span.left);
      for (int64_t j = 0; j < span.columns; ++j)
        result[j] = T(exp_of_negative(C(row[j]) - shifts[j]) * shares[j]);
    });
  }
};

void softmax(Tensor x, Tensor ptr, Tensor index, Tensor out, int threads) {
  prefer_huge_pages(out);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const SoftmaxOp<T> op{{x, index, Tensor()}, matrix<T>(out)};
    SegmentReducer(op, Offsets(ptr), op.x.rows.rows, out.size(1)).run(threads);
    clear_uncovered(Offsets(ptr), op.out);
  });
}

}  // namespace

PYG_EXPORT(softmax, softmax)

}  // namespace pyg::cpu

void pyg::segment_softmax(const Options& options, Tensor x, Tensor ptr, Tensor index, Tensor out) {
  cpu::softmax(x, ptr, index, out, options.threads);
}
