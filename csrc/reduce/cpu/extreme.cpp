// out[s] = the largest or smallest of x[index[e]] over the entries e of segment s, and arg[s] its
// row.
#include "common/cpu/pages.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cpu/gathered.h"
#include "reduce/cpu/reduce.h"

namespace pyg::cpu {
namespace {

template <class T>
struct ExtremeOp {
  using C = Compute<T>;
  using Cell = reduction::Largest<C>;
  static constexpr bool kWritesRows = false;

  Gathered<T> x;
  C sign;  // The smallest is the largest of the negated.
  int64_t no_row;
  Matrix<T> out;
  Matrix<int64_t> arg;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    if (!arg.data) return reduce_values(piece, span, cells);
    // Apart, they fill vectors.
    C values[Span::kMostColumns];
    int32_t rows[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j) values[j] = Cell().value, rows[j] = Cell::kNoRow;
    x.for_each(piece, span.left, [&](int64_t entry, const T* __restrict row) PYG_INLINE_LAMBDA {
      const int32_t number = x.row(entry);
      for (int64_t j = 0; j < span.columns; ++j) {
        const C value = sign * C(row[j]);
        const bool wins = Cell{value, number}.beats({values[j], rows[j]});
        // A mask, since a single column would otherwise get a branch that cannot be predicted.
        rows[j] ^= (rows[j] ^ number) & -int32_t{wins};
        values[j] = larger(values[j], value);
      }
    });
    for (int64_t j = 0; j < span.columns; ++j) cells[j] = {values[j], rows[j]};
  }

  PYG_INLINE static C larger(C a, C b) { return b != b ? b : std::max(a, b); }

  // Without the rows.
  PYG_INLINE void reduce_values(const Piece& piece, Span span, Cell* cells) const {
    C values[Span::kMostColumns];
    std::fill_n(values, span.columns, Cell().value);
    x.for_each(piece, span.left, [&](int64_t, const T* __restrict row) PYG_INLINE_LAMBDA {
      for (int64_t j = 0; j < span.columns; ++j) values[j] = larger(values[j], sign * C(row[j]));
    });
    for (int64_t j = 0; j < span.columns; ++j)
      cells[j] = {values[j], piece.rows ? 0 : Cell::kNoRow};
  }

  PYG_INLINE void finish(const Piece& piece, int64_t, Span span, const Cell* cells) const {
    const auto found = [&](int64_t j) { return cells[j].row != Cell::kNoRow; };
    T* const values = out.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) values[j] = T(found(j) ? sign * cells[j].value : 0);
    if (!arg.data) return;
    int64_t* const rows = arg.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) rows[j] = found(j) ? cells[j].row : no_row;
  }
};

void extreme(Tensor x, Tensor ptr, Tensor index, bool is_max, Tensor out, Tensor arg, int threads) {
  prefer_huge_pages(out);
  if (arg) prefer_huge_pages(arg);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const ExtremeOp<T> op{{x, index, Tensor()},
                          is_max ? 1.0f : -1.0f,
                          x.size(0),
                          matrix<T>(out),
                          arg ? matrix<int64_t>(arg) : Matrix<int64_t>{}};
    SegmentReducer(op, Offsets(ptr), op.x.rows.rows, out.size(1)).run(threads);
  });
}

}  // namespace

PYG_EXPORT(extreme, extreme)

}  // namespace pyg::cpu
