// out[s] = the sum, or the mean, of weights[e] * x[index[e]] over the entries e of segment s.
// A long segment is cut into pieces for several threads, and their sums are added in order.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/pieces.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "segment/cpu/gathered.h"

namespace pyg::cpu {
namespace {

constexpr int64_t kPieceEntries = 1024;
constexpr int64_t kSpanColumns = 512;  // Their running sums stay in L1.

template <class T>
struct Terms {
  Gathered<T> x;
  const T* weights;  // May be null.
};

template <class T, class Out>
PYG_INLINE void sum_piece(const Terms<T>& terms, const Piece& piece, Compute<T> scale, Out* out) {
  using C = Compute<T>;
  const int64_t width = terms.x.rows.columns;
  for (int64_t left = 0; left < width; left += kSpanColumns) {
    const int64_t columns = std::min(kSpanColumns, width - left);
    alignas(64) C sums[kSpanColumns];
    std::fill_n(sums, columns, C(0));
    for (int64_t entry = piece.first; entry < piece.first + piece.rows; ++entry) {
      const C factor = (terms.weights ? C(terms.weights[entry]) : C(1)) / terms.x.divisor(entry);
      const T* row = terms.x.read(entry) + left;
      for (int64_t j = 0; j < columns; ++j) sums[j] += factor * C(row[j]);
    }
    for (int64_t j = 0; j < columns; ++j) out[left + j] = Out(sums[j] * scale);
  }
}

template <class Isa, class T>
void sum_segments(const Terms<T>& terms, Offsets ptr, bool is_mean, Matrix<T> out, int threads) {
  using C = Compute<T>;
  const int64_t width = out.columns;
  const auto share = [&](int64_t length) { return is_mean && length > 1 ? 1.0 / length : 1.0; };
  const auto cycles = [&](int64_t entries) { return (entries + 1) * (width / 2 + 20); };

  std::vector<Piece> pieces;
  std::vector<int64_t> cuts{0};  // Cut segment i has the pieces from cuts[i] to cuts[i + 1].
  for (int64_t s = 0; s < ptr.segments(); ++s) {
    check(0 <= ptr[s] && ptr[s] <= ptr[s + 1] && ptr[s + 1] <= terms.x.rows.rows,
          "pyg_lib: a plan is damaged: its offsets do not rise through its entries");
    if (ptr.length(s) <= kPieceEntries) continue;
    cut_segment(ptr, s, kPieceEntries, pieces);
    cuts.push_back(pieces.size());
  }

  const auto whole_cycles = [&](int64_t s) {
    return cycles(std::min(ptr.length(s), kPieceEntries));
  };
  parallel_for(ptr.segments(), threads, whole_cycles, [&](int64_t s) {
    const Piece whole{s, ptr[s], ptr.length(s)};
    if (whole.rows > kPieceEntries) return;
    Isa::template call<sum_piece<T, T>>(terms, whole, C(share(whole.rows)), out.at(s, 0));
  });

  std::vector<C> partials(pieces.size() * width);
  const auto piece_cycles = [&](int64_t i) { return cycles(pieces[i].rows); };
  parallel_for(pieces.size(), threads, piece_cycles, [&](int64_t i) {
    Isa::template call<sum_piece<T, C>>(terms, pieces[i], C(1), &partials[i * width]);
  });

  const auto cut_cycles = [&](int64_t cut) { return cycles(cuts[cut + 1] - cuts[cut]); };
  parallel_for(cuts.size() - 1, threads, cut_cycles, [&](int64_t cut) {
    std::vector<double> total(width);
    for (int64_t i = cuts[cut]; i < cuts[cut + 1]; ++i) {
      for (int64_t j = 0; j < width; ++j) total[j] += partials[i * width + j];
    }
    const int64_t s = pieces[cuts[cut]].segment;
    for (int64_t j = 0; j < width; ++j) out.at(s, 0)[j] = T(total[j] * share(ptr.length(s)));
  });
}

void gather_sum(Tensor x, Tensor ptr, Tensor index, Tensor weights, bool is_mean,
                Tensor divisor_ptr, Tensor out, int threads) {
  if (out.size(1) == 0) return;
  prefer_huge_pages(out);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Terms<T> terms{{x, index, divisor_ptr}, weights.data<T>()};
    with_isa([&](auto isa) {
      sum_segments<decltype(isa)>(terms, Offsets(ptr), is_mean, matrix<T>(out), threads);
    });
  });
}

}  // namespace

PYG_EXPORT(gather_sum, gather_sum)

}  // namespace pyg::cpu
