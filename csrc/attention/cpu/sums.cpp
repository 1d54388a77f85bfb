// Weighted sums over the edges of each node, and their gradients.
#include "attention/cpu/terms.h"
#include "common/cpu/pages.h"
#include "reduce/cells.h"

namespace pyg::attention {
namespace {

template <class T>
struct WeightedOp {
  using C = Compute<T>;
  using Cell = reduction::Sum<double>;  // So that the error does not grow with the pieces.
  static constexpr bool kWritesRows = false;

  Terms<T> terms;
  Matrix<T> out;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    C sums[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j) sums[j] = 0;
    terms.for_each(piece, span, [&](int64_t j, C value, C weight) PYG_INLINE_LAMBDA {
      sums[j] += weight * value;
    });
    for (int64_t j = 0; j < span.columns; ++j) cells[j].value = sums[j];
  }

  PYG_INLINE void finish(const Piece& piece, int64_t, Span span, const Cell* cells) const {
    T* const row = out.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) row[j] = T(C(cells[j].value));
  }
};

void weighted_sums(const Options& options, Tensor x, Walk walk, Tensor weights, Tensor out) {
  if (out.size(1) == 0) return;
  prefer_huge_pages(out);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const WeightedOp<T> op{{x, walk, weights}, matrix<T>(out)};
    SegmentReducer(op, Offsets(walk.ptr), weights.size(0), out.size(1)).run(options.threads);
  });
}

void weighted_gradients(const Options& options, Tensor grad, Tensor weights, Tensor x,
                        Tensor source, Tensor group, Walk by_source, Tensor grad_weights,
                        Tensor grad_x) {
  edge_scores(options, x, source, grad, group, Att(), 0, grad_weights);
  weighted_sums(options, grad, by_source, weights, grad_x);
}

}  // namespace

PYG_EXPORT(weighted_sums, weighted_sums)
PYG_EXPORT(weighted_gradients, weighted_gradients)

}  // namespace pyg::attention
