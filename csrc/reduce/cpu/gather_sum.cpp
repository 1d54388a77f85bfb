// out[s] = the sum, or the mean, of weights[e] * x[index[e]] over the entries e of segment s.
// A sum may be added to `out` instead.
#include "common/cpu/pages.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cpu/gathered.h"
#include "reduce/cpu/reduce.h"
#include "reduce/gathers.h"

namespace pyg::cpu {
namespace {

template <class T>
struct SumOp {
  using C = Compute<T>;
  using Cell = reduction::Sum<double>;  // So that the error does not grow with the pieces.
  static constexpr bool kWritesRows = false;

  Gathered<T> x;
  const T* weights;  // May be null.
  bool is_mean, adds_to_out;
  Matrix<T> out;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    C sums[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j) sums[j] = 0;
    x.for_each(piece, span.left, [&](int64_t entry, const T* __restrict row) PYG_INLINE_LAMBDA {
      C factor = weights ? C(weights[entry]) : C(1);
      if (x.divisor_ptr) factor /= x.divisor(entry);
      for (int64_t j = 0; j < span.columns; ++j) sums[j] += factor * C(row[j]);
    });
    for (int64_t j = 0; j < span.columns; ++j) cells[j].value = sums[j];
  }

  PYG_INLINE void finish(const Piece& piece, int64_t length, Span span, const Cell* cells) const {
    T* const row = out.at(piece.segment, span.left);
    if (adds_to_out) {
      if (length == 0) return;
      for (int64_t j = 0; j < span.columns; ++j) row[j] = T(C(row[j]) + C(cells[j].value));
      return;
    }
    const C divisor = is_mean && length > 1 ? length : 1;
    for (int64_t j = 0; j < span.columns; ++j) row[j] = T(C(cells[j].value) / divisor);
  }
};

void gather_sum(Tensor x, Tensor ptr, Tensor index, Tensor weights, bool is_mean,
                Tensor divisor_ptr, bool adds_to_out, Tensor out, int threads) {
  if (!adds_to_out) prefer_huge_pages(out);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const SumOp<T> op{
        {x, index, divisor_ptr}, weights.data<T>(), is_mean, adds_to_out, matrix<T>(out)};
    SegmentReducer(op, Offsets(ptr), op.x.rows.rows, out.size(1)).run(threads);
  });
}

}  // namespace

PYG_EXPORT(gather_sum, gather_sum)

}  // namespace pyg::cpu

void pyg::gather_sum(const Options& options, Tensor x, Tensor ptr, Tensor index, Tensor weights,
                     bool is_mean, Tensor divisor_ptr, Tensor out) {
  cpu::gather_sum(x, ptr, index, weights, is_mean, divisor_ptr, false, out, options.threads);
}
