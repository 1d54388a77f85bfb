// The segment sums of products of gathered rows.
#include "common/cpu/pages.h"
#include "common/cpu/scalar.h"
#include "reduce/cells.h"
#include "reduce/cpu/reduce.h"
#include "triples/products.h"

namespace pyg::cpu {
namespace {

template <class T>
struct ProductsOp {
  using C = Compute<T>;
  using Cell = reduction::Sum<double>;  // So that the error does not grow with the pieces.
  static constexpr bool kWritesRows = false;

  Matrix<T> a, b;  // Indexed by entry. An absent `b` has no rows.
  const C* weights;
  Matrix<T> out;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    C sums[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j) sums[j] = 0;
    const Matrix<T> lefts = a.slice_columns(span.left, span.columns);
    const Matrix<T> rights = b.rows ? b.slice_columns(span.left, span.columns) : b;
    for (int64_t entry = piece.first; entry < piece.first + piece.rows; ++entry) {
      prefetch_row(lefts, entry + 4);
      prefetch_row(rights, entry + 4);
      const C weight = weights[entry];
      const T* __restrict left = lefts.at(entry, 0);
      if (b.rows) {
        const T* __restrict right = rights.at(entry, 0);
        for (int64_t j = 0; j < span.columns; ++j) sums[j] += weight * C(right[j]) * C(left[j]);
      } else {
        for (int64_t j = 0; j < span.columns; ++j) sums[j] += weight * C(left[j]);
      }
    }
    for (int64_t j = 0; j < span.columns; ++j) cells[j].value = sums[j];
  }

  PYG_INLINE void finish(const Piece& piece, int64_t, Span span, const Cell* cells) const {
    T* const row = out.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) row[j] = T(C(cells[j].value));
  }
};

// The edges' values in the order of the segments, so that rows can be fetched ahead.
template <class T>
std::vector<T> in_order(const T* values, const int32_t* order, int64_t edges) {
  std::vector<T> ordered(edges, 1);
  for (int64_t entry = 0; values && entry < edges; ++entry) {
    const uint32_t edge = order ? order[entry] : entry;
    check(edge < edges, "pyg_lib: a plan is damaged: it names an edge that there is not");
    ordered[entry] = values[edge];
  }
  return ordered;
}

}  // namespace
}  // namespace pyg::cpu

void pyg::sum_in_order(const Options& options, Tensor weights, Picked a, Picked b, Tensor ptr,
                       Tensor order, Tensor out) {
  using namespace cpu;
  prefer_huge_pages(out);
  const int64_t edges = a.ids.size(0);
  const int32_t* const edge = order.data<int32_t>();
  const auto a_rows = in_order(a.ids.data<int32_t>(), edge, edges);
  const auto b_rows = in_order(b.ids.data<int32_t>(), edge, b.rows ? edges : 0);
  with_floating_type(out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto factors = in_order(weights.data<Compute<T>>(), edge, edges);
    ProductsOp<T> op{indexed_matrix<T>(a.rows, a.ids),
                     b.rows ? indexed_matrix<T>(b.rows, b.ids) : Matrix<T>{}, factors.data(),
                     matrix<T>(out)};
    op.a.row_index = a_rows.data();
    op.b.row_index = b_rows.data();
    SegmentReducer(op, Offsets(ptr), edges, out.size(1)).run(options.threads);
  });
}
