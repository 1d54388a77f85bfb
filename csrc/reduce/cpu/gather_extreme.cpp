// The largest or smallest message of each segment, and the way of its gradient. `Gather` in
// protocols/reduce.py defines both.
#include "common/cpu/pages.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cpu/gathered.h"
#include "reduce/cpu/reduce.h"

namespace pyg::cpu {
namespace {

// Rounded as the result is, so that the two can be compared.
template <class T>
PYG_INLINE Compute<T> message(Compute<T> weight, T value) {
  return T(weight * Compute<T>(value));
}

template <class T>
struct TiedOp {
  using C = Compute<T>;
  using Cell = reduction::Tied<C>;
  static constexpr bool kWritesRows = false;

  Gathered<T> x;
  const T* weights;  // May be null.
  C sign;            // The smallest is the largest of the negated.
  Matrix<T> out, ties;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    C values[Span::kMostColumns], counts[Span::kMostColumns];  // Apart, they fill vectors.
    for (int64_t j = 0; j < span.columns; ++j) values[j] = Cell().value, counts[j] = 0;
    x.for_each(piece, span.left, [&](int64_t entry, const T* __restrict row) PYG_INLINE_LAMBDA {
      const C weight = weights ? sign * C(weights[entry]) : sign;
      for (int64_t j = 0; j < span.columns; ++j) {
        Cell cell{values[j], counts[j]};
        cell.merge({message(weight, row[j]), 1});
        values[j] = cell.value, counts[j] = cell.count;
      }
    });
    for (int64_t j = 0; j < span.columns; ++j) cells[j] = {values[j], counts[j]};
  }

  PYG_INLINE void finish(const Piece& piece, int64_t, Span span, const Cell* cells) const {
    T* const values = out.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) values[j] = T(cells[j].result(sign));
    if (!ties.data) return;
    T* const counts = ties.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) counts[j] = T(cells[j].sharers());
  }
};

template <class T>
struct MatchesOp {
  using C = Compute<T>;
  using Cell = reduction::Sum<double>;
  static constexpr bool kWritesRows = false;

  Matrix<T> x;
  Gathered<T> extremes, shares;
  const T* weights;  // May be null.
  Matrix<T> out;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    C sums[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j) sums[j] = 0;
    const T* const own = x.at(piece.segment, span.left);
    extremes.for_each(piece, span.left, [&](int64_t entry, const T* extreme) PYG_INLINE_LAMBDA {
      const T* const share = shares.read(entry) + span.left;
      const C weight = weights ? C(weights[entry]) : C(1);
      for (int64_t j = 0; j < span.columns; ++j) {
        sums[j] += (message(weight, own[j]) == C(extreme[j]) ? weight : 0) * C(share[j]);
      }
    });
    for (int64_t j = 0; j < span.columns; ++j) cells[j].value = sums[j];
  }

  PYG_INLINE void finish(const Piece& piece, int64_t, Span span, const Cell* cells) const {
    T* const row = out.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) row[j] = T(C(cells[j].value));
  }
};

void gather_extreme(Tensor x, Tensor ptr, Tensor index, Tensor weights, bool is_max, Tensor out,
                    Tensor ties, int threads) {
  prefer_huge_pages(out);
  if (ties) prefer_huge_pages(ties);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const TiedOp<T> op{{x, index, Tensor()},
                       weights.data<T>(),
                       is_max ? 1.0f : -1.0f,
                       matrix<T>(out),
                       ties ? matrix<T>(ties) : Matrix<T>{}};
    SegmentReducer(op, Offsets(ptr), index.size(0), out.size(1)).run(threads);
  });
}

void gather_matches(Tensor x, Tensor extremes, Tensor shares, Tensor ptr, Tensor index,
                    Tensor weights, Tensor out, int threads) {
  prefer_huge_pages(out);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const MatchesOp<T> op{matrix<T>(x),
                          {extremes, index, Tensor()},
                          {shares, index, Tensor()},
                          weights.data<T>(),
                          matrix<T>(out)};
    SegmentReducer(op, Offsets(ptr), index.size(0), out.size(1)).run(threads);
  });
}

}  // namespace

PYG_EXPORT(gather_extreme, gather_extreme)
PYG_EXPORT(gather_matches, gather_matches)

}  // namespace pyg::cpu
