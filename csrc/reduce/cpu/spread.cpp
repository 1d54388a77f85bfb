// out[e] = x[s] for each entry e of segment s, divided by its length for the gradient of a mean.
#include "common/cpu/pages.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "reduce/cpu/reduce.h"

namespace pyg::cpu {
namespace {

// It reads nothing, and needs only the cutting of long segments.
template <class T>
struct SpreadOp {
  struct Cell {
    void merge(const Cell&) {}
  };
  static constexpr bool kWritesRows = true;

  Matrix<T> x;
  bool is_mean;
  Matrix<T> out;

  PYG_INLINE void reduce(const Piece&, Span, Cell*) const {}

  PYG_INLINE void finish(const Piece& piece, int64_t length, Span span, const Cell*) const {
    if (piece.rows == 0) return;
    const Compute<T> divisor = is_mean ? length : 1;
    const T* const row = x.at(piece.segment, span.left);
    T* const first = out.at(piece.first, span.left);
    for (int64_t j = 0; j < span.columns; ++j) first[j] = T(row[j] / divisor);
    for (int64_t i = 1; i < piece.rows; ++i) {
      T* __restrict copy = first + i * out.row_stride;
      for (int64_t j = 0; j < span.columns; ++j) copy[j] = first[j];
    }
  }
};

void spread(Tensor x, Tensor ptr, bool is_mean, Tensor out, int threads) {
  prefer_huge_pages(out);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const SpreadOp<T> op{matrix<T>(x), is_mean, matrix<T>(out)};
    SegmentReducer(op, Offsets(ptr), out.size(0), out.size(1)).run(threads);
    clear_uncovered(Offsets(ptr), op.out);
  });
}

}  // namespace

PYG_EXPORT(spread, spread)

}  // namespace pyg::cpu
