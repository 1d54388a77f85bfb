// Shares out sums over the rows of each type. A long type is cut into pieces for several threads,
// and their partial results are added in order, so every run gives the same bits.
//
// A `Kernel` computes one piece's `Product`, in `blocks` parts that do not depend on each other:
//   cycles(rows)               what a part costs;
//   operator()(product, i)     computes part i.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/pieces.h"
#include "common/cpu/scalar.h"
#include "common/options.h"
#include "matmul/cpu/block.h"

namespace pyg::cpu {

struct OuterPlan {
  // Cutting aims at this many blocks in all, which bounds the partial results at any size.
  static constexpr int64_t kWantedBlocks = 128;
  static constexpr int64_t kMinPieceRows = 2048;

  // The pieces of the cut types, then the whole types. Cut type i has those from cuts[i] to
  // cuts[i + 1].
  std::vector<Piece> pieces;
  std::vector<int64_t> cuts{0};

  OuterPlan(Offsets ptr, int64_t blocks, int64_t row_limit) {
    const int64_t piece_rows =
        std::max(ceil_div(ptr[ptr.segments()], ceil_div(kWantedBlocks, blocks)), kMinPieceRows);
    std::vector<Piece> whole;
    for (int64_t type = 0; type < ptr.segments(); ++type) {
      const int64_t rows = ptr.length(type);
      if (rows > row_limit) continue;
      if (rows > piece_rows) {
        cut_segment(ptr, type, piece_rows, pieces);
        cuts.push_back(pieces.size());
      } else {
        whole.push_back({type, ptr[type], rows});
      }
    }
    pieces.insert(pieces.end(), whole.begin(), whole.end());
  }
};

// `out` has a matrix for each type, and `sums`, unless absent, a row.
template <class T, class Kernel>
void sum_over_types(const Options& options, Matrix<T> a, Offsets ptr, Matrix<T> b, Tensor out,
                    Tensor sums, const Kernel& kernel) {
  using C = Compute<T>;
  const int64_t height = out.size(1), width = out.size(2), blocks = kernel.blocks;
  const OuterPlan plan(ptr, blocks, options.row_limit);
  prefer_huge_pages(out);

  // A partial result has the column sums as its last row.
  const int64_t partial_count = plan.cuts.back(), partial_rows = height + (sums ? 1 : 0);
  const std::unique_ptr<C[]> partials(new C[partial_count * partial_rows * width]);
  const auto partial = [&](int64_t piece) {
    return Matrix<C>{partials.get() + piece * partial_rows * width, partial_rows, width, width, 1};
  };

  const auto piece_cycles = [&](int64_t i) { return kernel.cycles(plan.pieces[i / blocks].rows); };
  parallel_for(plan.pieces.size() * blocks, options.threads, piece_cycles, [&](int64_t i) {
    const int64_t piece = i / blocks, block = i % blocks;
    const auto [type, first, rows] = plan.pieces[piece];
    const Matrix<T> left = a.slice_rows(first, rows).transposed();
    const Matrix<T> right = b.slice_rows(first, rows);
    if (piece < partial_count) {
      const Matrix<C> to = partial(piece);
      kernel(Product<T, C>{left, right, {}, to.slice_rows(0, height), to.slice_rows(height, 1)},
             block);
    } else {
      kernel(Product<T>{left, right, {}, matrix<T>(out, type), optional_row<T>(sums, type)}, block);
    }
  });

  const auto row_cycles = [&](int64_t i) {
    return (plan.cuts[i / partial_rows + 1] - plan.cuts[i / partial_rows]) * width;
  };
  parallel_for((plan.cuts.size() - 1) * partial_rows, options.threads, row_cycles, [&](int64_t i) {
    const int64_t cut = i / partial_rows, row = i % partial_rows;
    std::vector<double> total(width);
    for (int64_t piece = plan.cuts[cut]; piece < plan.cuts[cut + 1]; ++piece) {
      const C* part = partial(piece).at(row, 0);
      for (int64_t j = 0; j < width; ++j) total[j] += part[j];
    }
    const int64_t type = plan.pieces[plan.cuts[cut]].segment;
    T* target = row < height ? matrix<T>(out, type).at(row, 0) : matrix<T>(sums).at(type, 0);
    for (int64_t j = 0; j < width; ++j) target[j] = T(total[j]);
  });
}

}  // namespace pyg::cpu
