// Per type, aᵀ · b and the column sums of b. A long type is cut into pieces for several threads,
// and their partial results are added in order, so every run gives the same bits.
#include <cstdint>
#include <memory>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/pieces.h"
#include "common/cpu/scalar.h"
#include "matmul/cpu/block.h"
#include "matmul/products.h"

namespace pyg::cpu {
namespace {

// Cutting aims at this many blocks in all, which bounds the partial results at any size.
constexpr int64_t kWantedBlocks = 128;
constexpr int64_t kMinPieceRows = 2048;

struct Plan {
  // The pieces of the cut types, then the whole types. Cut type i has those from cuts[i] to
  // cuts[i + 1].
  std::vector<Piece> pieces;
  std::vector<int64_t> cuts{0};

  Plan(Offsets ptr, int64_t piece_rows, int64_t row_limit) {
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

template <class T>
void outer(Matrix<T> a, Offsets ptr, Matrix<T> b, Tensor out, Tensor sums, int64_t row_limit,
           int threads) {
  using C = Compute<T>;
  const int64_t height = a.columns, width = b.columns;
  const int64_t column_blocks = ceil_div(width, kBlockColumns);
  const int64_t blocks = std::max<int64_t>(ceil_div(height, kBlockRows), 1) * column_blocks;
  const int64_t piece_rows = ceil_div(a.rows, ceil_div(kWantedBlocks, blocks));
  const Plan plan(ptr, std::max(piece_rows, kMinPieceRows), row_limit);

  // A partial result has the column sums as its last row.
  const int64_t partial_count = plan.cuts.back(), partial_rows = height + (sums ? 1 : 0);
  const std::unique_ptr<C[]> partials(new C[partial_count * partial_rows * width]);
  const auto partial = [&](int64_t piece) {
    return Matrix<C>{partials.get() + piece * partial_rows * width, partial_rows, width, width, 1};
  };

  const auto piece_cycles = [&](int64_t i) {
    return block_cycles(height, plan.pieces[i / blocks].rows, width);
  };
  parallel_for(plan.pieces.size() * blocks, threads, piece_cycles, [&](int64_t i) {
    const int64_t piece = i / blocks, block = i % blocks;
    const int64_t row = block / column_blocks * kBlockRows;
    const int64_t column = block % column_blocks * kBlockColumns;
    const auto [type, first, rows] = plan.pieces[piece];
    const Matrix<T> left = a.slice_rows(first, rows).transposed();
    const Matrix<T> right = b.slice_rows(first, rows);
    if (piece < partial_count) {
      const Matrix<C> to = partial(piece);
      const Product<T, C> product{
          left, right, {}, to.slice_rows(0, height), to.slice_rows(height, 1)};
      multiply_block(product, row, column);
    } else {
      const Product<T> product{left, right, {}, matrix<T>(out, type), optional_row<T>(sums, type)};
      multiply_block(product, row, column);
    }
  });

  const auto row_cycles = [&](int64_t i) {
    return (plan.cuts[i / partial_rows + 1] - plan.cuts[i / partial_rows]) * width;
  };
  parallel_for((plan.cuts.size() - 1) * partial_rows, threads, row_cycles, [&](int64_t i) {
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

}  // namespace

}  // namespace pyg::cpu

void pyg::segment_outer(const Options& options, Tensor a, Tensor offsets, Tensor b, Tensor out,
                        Tensor sums, Tensor a_index, Tensor b_index) {
  using namespace cpu;
  const Offsets ptr(offsets);
  ptr.check_covers((a_index ? a_index : a).size(0));
  if (b.size(1) == 0) return;
  prefer_huge_pages(out);
  with_floating_type(a.dtype(), [&](auto zero) {
    using T = decltype(zero);
    outer(indexed_matrix<T>(a, a_index), ptr, indexed_matrix<T>(b, b_index), out, sums,
          options.row_limit, options.threads);
  });
}
