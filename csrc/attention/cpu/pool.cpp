// Attention on rows that all heads share. A row comes from memory for its first head, and from a
// cache for the others.
#include "attention/pool.h"

#include "attention/cpu/add_up.h"
#include "attention/cpu/parts.h"
#include "common/cpu/pages.h"
#include "common/cpu/scalar.h"
#include "common/options.h"
#include "reduce/cells.h"
#include "reduce/cpu/reduce.h"

namespace pyg::attention {
namespace {

using namespace cpu;

// The heads of each group, or of those that an index picks.
template <class T>
struct Heads {
  Matrix<T> starts;
  int64_t count;

  explicit Heads(Tensor stack, Tensor index = Tensor()) : count(stack.size(1)) {
    DLTensor first_columns = stack.raw();
    first_columns.ndim = 2;
    starts = indexed_matrix<T>(Tensor(&first_columns), index);
  }

  PYG_INLINE T* at(int64_t head, int64_t row) const { return starts.at(row, head); }
};

template <class T>
struct Dots {
  using C = Compute<T>;

  GatheredParts<T> x;
  Heads<T> probes;
  C* out;

  PYG_INLINE static void write(const Dots self, int64_t run) {
    const auto& [x, probes, out] = self;
    for (int64_t edge = run * kRun; edge < std::min((run + 1) * kRun, x.entries); ++edge) {
      const T* const row = x.read(edge);
      for (int64_t head = 0; head < probes.count; ++head) {
        const T* const probe = probes.at(head, edge);
        out[edge * probes.count + head] = add_up<64, C>(
            0, x.width, [&](int64_t j) PYG_INLINE_LAMBDA { return C(row[j]) * C(probe[j]); });
      }
    }
  }
};

// Its columns are those of all heads, side by side.
template <class T>
struct PoolOp {
  using C = Compute<T>;
  using Cell = reduction::Sum<double>;  // So that the error does not grow with the pieces.
  static constexpr bool kWritesRows = false;

  GatheredParts<T> x;
  const C* weights;
  Heads<T> out;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    for_each_head(span, [&](int64_t head, Span own, int64_t first_cell) PYG_INLINE_LAMBDA {
      C sums[Span::kMostColumns];
      for (int64_t j = 0; j < own.columns; ++j) sums[j] = 0;
      for (int64_t edge = piece.first; edge < piece.first + piece.rows; ++edge) {
        const T* __restrict const row = x.read(edge, own.left);
        const C weight = weights[edge * out.count + head];
        for (int64_t j = 0; j < own.columns; ++j) sums[j] += weight * C(row[j]);
      }
      for (int64_t j = 0; j < own.columns; ++j) cells[first_cell + j].value = sums[j];
    });
  }

  PYG_INLINE void finish(const Piece& piece, int64_t, Span span, const Cell* cells) const {
    for_each_head(span, [&](int64_t head, Span own, int64_t first_cell) PYG_INLINE_LAMBDA {
      T* const row = out.at(head, piece.segment) + own.left;
      for (int64_t j = 0; j < own.columns; ++j) row[j] = T(C(cells[first_cell + j].value));
    });
  }

  template <class Body>
  PYG_INLINE void for_each_head(Span span, Body body) const {
    int64_t head = span.left / x.width, left = span.left % x.width;
    for (int64_t done = 0; done < span.columns; ++head, left = 0) {
      const Span own{left, std::min(x.width - left, span.columns - done)};
      body(head, own, done);
      done += own.columns;
    }
  }
};

template <class T>
struct UnpoolOp {
  using C = Compute<T>;
  using Cell = reduction::Sum<double>;
  static constexpr bool kWritesRows = false;

  struct Term {
    Heads<T> rows;
    const C* weights;
  };

  const std::vector<Term>& terms;
  const int32_t* order;
  bool adds_to_out;
  Matrix<T> out;

  PYG_INLINE void reduce(const Piece& piece, Span span, Cell* cells) const {
    if (adds_to_out && piece.rows == 0) return;
    C sums[Span::kMostColumns];
    for (int64_t j = 0; j < span.columns; ++j) sums[j] = 0;
    for (int64_t entry = piece.first; entry < piece.first + piece.rows; ++entry) {
      const int64_t edge = order[entry];
      for (const auto& [rows, weights] : terms) {
        for (int64_t head = 0; head < rows.count; ++head) {
          const T* __restrict row = rows.at(head, edge) + span.left;
          asm volatile("" : "+r"(row));  // Or GCC interleaves the heads, and leaves them scalar.
          const C weight = weights[edge * rows.count + head];
          for (int64_t j = 0; j < span.columns; ++j) sums[j] += weight * C(row[j]);
        }
      }
    }
    for (int64_t j = 0; j < span.columns; ++j) cells[j].value = sums[j];
  }

  PYG_INLINE void finish(const Piece& piece, int64_t length, Span span, const Cell* cells) const {
    if (adds_to_out && length == 0) return;
    T* const row = out.at(piece.segment, span.left);
    for (int64_t j = 0; j < span.columns; ++j) {
      row[j] = T(C(cells[j].value) + (adds_to_out ? C(row[j]) : 0));
    }
  }
};

void pool_dots(const Options& options, List<Tensor> parts, Tensor source, Tensor probes,
               Tensor group, Tensor out) {
  const int64_t edges = out.size(0), width = probes.size(2);
  prefer_huge_pages(out);
  const auto cycles = [&](int64_t) { return kRun * (out.size(1) * width / 4 + 40); };
  with_floating_type(probes.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const std::vector<const T*> rows = find_rows<T>(parts, source);
    const Dots<T> dots{
        {rows.data(), edges, width}, Heads<T>(probes, group), out.data<Compute<T>>()};
    with_isa([&](auto isa) {
      parallel_for(ceil_div(edges, kRun), options.threads, cycles,
                   [&](int64_t run) { decltype(isa)::template call<Dots<T>::write>(dots, run); });
    });
  });
}

void pool(const Options& options, List<Tensor> parts, Tensor source, Tensor ptr, Tensor weights,
          Tensor out) {
  const int64_t edges = source.size(0), width = out.size(2);
  prefer_huge_pages(out);
  with_floating_type(out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const std::vector<const T*> rows = find_rows<T>(parts, source);
    const PoolOp<T> op{{rows.data(), edges, width}, weights.data<Compute<T>>(), Heads<T>(out)};
    SegmentReducer(op, Offsets(ptr), edges, out.size(1) * width).run(options.threads);
  });
}

void unpool(const Options& options, List<Mixture> mixtures, Tensor ptr, Tensor order,
            bool adds_to_out, Tensor out) {
  if (!adds_to_out) prefer_huge_pages(out);
  with_floating_type(out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    std::vector<typename UnpoolOp<T>::Term> terms;
    for (const Mixture& each : mixtures) {
      terms.push_back({Heads<T>(each.rows, each.group), each.weights.data<Compute<T>>()});
    }
    const UnpoolOp<T> op{terms, order.data<int32_t>(), adds_to_out, matrix<T>(out)};
    SegmentReducer(op, Offsets(ptr), order.size(0), out.size(1)).run(options.threads);
  });
}

}  // namespace

PYG_EXPORT(pool_dots, pool_dots)
PYG_EXPORT(pool, pool)
PYG_EXPORT(unpool, unpool)

}  // namespace pyg::attention
