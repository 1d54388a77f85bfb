// Reduces every segment with an `Op`, which has:
//   Cell                                   see cells.h;
//   reduce(piece, span, cells)             reads a piece;
//   finish(piece, length, span, cells)     takes the cells of the piece's whole segment;
//   kWritesRows                            whether `finish` needs every piece, or any one of them.
//
// A long segment is cut into pieces for several threads, and their cells are merged in order. So
// the number of threads changes no bit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/cpu/isa.h"
#include "common/cpu/matrix.h"
#include "common/cpu/parallel.h"
#include "common/cpu/pieces.h"
#include "common/integer.h"

namespace pyg::cpu {

constexpr int64_t kPieceEntries = 1024;
constexpr int64_t kRun = 64;  // Of whole segments, which may each be very little work.

// One thread finishes the segments of a task, in their order: a run, or one that was cut.
inline int64_t task_of(const Piece& first, int64_t length, int64_t segments) {
  if (length <= kPieceEntries) return first.segment / kRun;
  return ceil_div(segments, kRun) + first.first / kPieceEntries;
}

inline int64_t most_tasks(int64_t segments, int64_t entries) {
  return ceil_div(segments, kRun) + entries / kPieceEntries + 1;
}

// Columns that are reduced together. Their cells stay in L1.
struct Span {
  static constexpr int64_t kMostColumns = 256;
  int64_t left, columns;
};

template <class Op>
class SegmentReducer {
  using Cell = typename Op::Cell;

 public:
  SegmentReducer(const Op& op, Offsets ptr, int64_t entries, int64_t width)
      : op_(op), ptr_(ptr), width_(width) {
    for (int64_t s = 0; s < ptr.segments(); ++s) {
      check(0 <= ptr[s] && ptr[s] <= ptr[s + 1] && ptr[s + 1] <= entries,
            "pyg_lib: a plan is damaged: its offsets decrease or miss its entries");
      if (ptr.length(s) <= kPieceEntries) continue;
      cut_segment(ptr, s, kPieceEntries, pieces_);
      cuts_.push_back(pieces_.size());
    }
    partials_.resize(pieces_.size() * width);
  }

  void run(int threads) {
    const auto piece_cycles = [&](int64_t i) { return cycles(pieces_[i].rows); };
    const auto run_cycles = [&](int64_t run) {
      return cycles(ptr_[end_of(run)] - ptr_[run * kRun] + kRun);
    };
    const auto cut_cycles = [&](int64_t cut) { return cycles(cuts_[cut + 1] - cuts_[cut]); };
    for_all<&SegmentReducer::reduce_run>(ceil_div(ptr_.segments(), kRun), threads, run_cycles);
    for_all<&SegmentReducer::reduce_piece>(pieces_.size(), threads, piece_cycles);
    for_all<&SegmentReducer::merge_cut>(cuts_.size() - 1, threads, cut_cycles);
    if (Op::kWritesRows)
      for_all<&SegmentReducer::finish_piece>(pieces_.size(), threads, piece_cycles);
  }

 private:
  template <auto kStep>
  PYG_INLINE static void step(SegmentReducer* self, int64_t i) {
    (self->*kStep)(i);
  }

  template <auto kStep, class Cycles>
  void for_all(int64_t count, int threads, Cycles cycles) {
    with_isa([&](auto isa) {
      parallel_for(count, threads, cycles,
                   [&](int64_t i) { decltype(isa)::template call<step<kStep>>(this, i); });
    });
  }

  PYG_INLINE void reduce_run(int64_t run) {
    Cell cells[Span::kMostColumns];
    const Op op = op_;  // No store can change a copy, so its fields stay in registers.
    for_each_span([&](Span span) PYG_INLINE_LAMBDA {
      for (int64_t s = run * kRun; s < end_of(run); ++s) {
        const Piece whole{s, ptr_[s], ptr_.length(s)};
        if (whole.rows > kPieceEntries) continue;
        op.reduce(whole, span, cells);
        op.finish(whole, whole.rows, span, cells);
      }
    });
  }

  PYG_INLINE void reduce_piece(int64_t i) {
    for_each_span([&](Span span)
                      PYG_INLINE_LAMBDA { op_.reduce(pieces_[i], span, cells_of(i) + span.left); });
  }

  // Leaves the merged cells with every piece.
  PYG_INLINE void merge_cut(int64_t cut) {
    const int64_t first = cuts_[cut], end = cuts_[cut + 1];
    Cell* const merged = cells_of(first);
    for (int64_t i = first + 1; i < end; ++i) {
      for (int64_t j = 0; j < width_; ++j) merged[j].merge(cells_of(i)[j]);
    }
    if (!Op::kWritesRows) return finish_piece(first);
    for (int64_t i = first + 1; i < end; ++i) std::copy_n(merged, width_, cells_of(i));
  }

  PYG_INLINE void finish_piece(int64_t i) {
    const Piece& piece = pieces_[i];
    for_each_span([&](Span span) PYG_INLINE_LAMBDA {
      op_.finish(piece, ptr_.length(piece.segment), span, cells_of(i) + span.left);
    });
  }

  template <class Body>
  PYG_INLINE void for_each_span(Body body) const {
    if (width_ == 1) return body(Span{0, 1});  // As a constant, it removes every inner loop.
    for (int64_t left = 0; left < width_; left += Span::kMostColumns) {
      body(Span{left, std::min(Span::kMostColumns, width_ - left)});
    }
  }

  int64_t cycles(int64_t rows) const { return rows * (width_ / 2 + 10); }
  int64_t end_of(int64_t run) const { return std::min((run + 1) * kRun, ptr_.segments()); }
  Cell* cells_of(int64_t piece) { return partials_.data() + piece * width_; }

  const Op op_;
  const Offsets ptr_;
  const int64_t width_;
  std::vector<Piece> pieces_;
  std::vector<int64_t> cuts_{0};  // Cut segment i has the pieces from cuts_[i] to cuts_[i + 1].
  std::vector<Cell> partials_;
};

// Sets to zero the rows of a contiguous `out` before the first segment and after the last.
template <class T>
void clear_uncovered(Offsets ptr, Matrix<T> out) {
  std::fill_n(out.data, ptr[0] * out.columns, T(0));
  const int64_t end = ptr[ptr.segments()];
  std::fill_n(out.data + end * out.columns, (out.rows - end) * out.columns, T(0));
}

}  // namespace pyg::cpu
