// The gradient of att · leaky_relu(own + other) at one end of the edges, and on request that of
// `att`: with relations, each node's share of it. The slopes are found again from the two rows.
#include <vector>

#include "attention/cpu/terms.h"
#include "common/cpu/pages.h"

namespace pyg::attention {
namespace {

template <class T>
struct LeakyOp {
  using C = Compute<T>;
  struct Cell {
    double of_row, of_att;

    void merge(const Cell& other) { of_row += other.of_row, of_att += other.of_att; }
  };
  static constexpr bool kWritesRows = false;

  Terms<T> terms;
  Matrix<T> own, out;
  Atts<C> atts;
  C slope;
  bool adds_to_out;
  double* tallies;  // Of the gradient of `att`: a row for each task. May be null.
  C* shares;        // Or a row for each node.

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    C mine[Span::kMostColumns], of_row[Span::kMostColumns], of_att[Span::kMostColumns];
    const T* const row = own.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) mine[j] = C(row[j]), of_row[j] = of_att[j] = 0;
    terms.for_each(piece, span, [&](int64_t j, C other, C grad) PYG_INLINE_LAMBDA {
      const C inner = mine[j] + other, term = times_slope(grad, inner, slope);
      of_row[j] += term;
      of_att[j] += term * inner;
    });
    for (int64_t j = 0; j < span.columns; ++j) cells[j] = {of_row[j], of_att[j]};
  }

  PYG_INLINE void finish(const Piece& piece, int64_t length, Span span, const Cell* cells) const {
    T* const row = out.at(piece.segment, span.left);
    const C* const att = atts.of(piece.segment) + span.left;
    for (int64_t j = 0; j < span.columns; ++j) {
      row[j] = T(att[j] * C(cells[j].of_row) + (adds_to_out ? C(row[j]) : 0));
    }
    if (shares) {
      C* const share = shares + piece.segment * out.columns + span.left;
      for (int64_t j = 0; j < span.columns; ++j) share[j] = C(cells[j].of_att);
    }
    if (!tallies) return;
    double* const tally = tallies + task_of(piece, length, out.rows) * out.columns + span.left;
    for (int64_t j = 0; j < span.columns; ++j) tally[j] += cells[j].of_att;
  }
};

void leaky_gradient(const Options& options, Tensor own, Tensor others, Walk walk, Tensor grad,
                    Att att, double slope, bool adds_to_out, Tensor out, Tensor grad_att) {
  const int64_t edges = grad.size(0), width = out.size(1);
  if (width == 0) return;
  if (!adds_to_out) prefer_huge_pages(out);
  const bool adds_up_att = grad_att && !att.relation;
  const int64_t tasks = adds_up_att ? most_tasks(out.size(0), edges) : 0;
  std::vector<double> tallies(tasks * width);
  with_floating_type(own.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using C = Compute<T>;
    const LeakyOp<T> op{{others, walk, grad},
                        matrix<T>(own),
                        matrix<T>(out),
                        Atts<C>(att),
                        C(slope),
                        adds_to_out,
                        adds_up_att ? tallies.data() : nullptr,
                        adds_up_att ? nullptr : grad_att.data<C>()};
    SegmentReducer(op, Offsets(walk.ptr), edges, width).run(options.threads);
    if (!adds_up_att) return;
    for (int64_t task = 1; task < tasks; ++task) {
      for (int64_t j = 0; j < width; ++j) tallies[j] += tallies[task * width + j];
    }
    std::copy_n(tallies.data(), width, grad_att.data<C>());
  });
}

}  // namespace

PYG_EXPORT(leaky_gradient, leaky_gradient)

}  // namespace pyg::attention
