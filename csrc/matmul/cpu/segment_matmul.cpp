#include <cstdint>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/pieces.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "matmul/cpu/block.h"

namespace pyg::cpu {
namespace {

// Leaves the types of more than `row_limit` rows to the caller.
void segment_matmul(Tensor x, Tensor offsets, Tensor weight, Tensor bias, Tensor out,
                    Tensor x_index, Tensor out_index, int64_t row_limit, int threads) {
  prefer_huge_pages(out);
  const Offsets ptr(offsets);
  std::vector<Piece> pieces;
  for (int64_t type = 0; type < ptr.segments(); ++type) {
    if (ptr.length(type) <= row_limit) cut_segment(ptr, type, kBlockRows, pieces);
  }

  const int64_t depth = x.size(1), width = out.size(1);
  const int64_t blocks = ceil_div(width, kBlockColumns);
  const auto cycles = [&](int64_t i) {
    return block_cycles(pieces[i / blocks].rows, depth, width);
  };
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Matrix<T> inputs = indexed_matrix<T>(x, x_index),
                    results = indexed_matrix<T>(out, out_index);
    parallel_for(pieces.size() * blocks, threads, cycles, [&](int64_t i) {
      const auto [type, first, rows] = pieces[i / blocks];
      const Product<T> product{inputs.slice_rows(first, rows),
                               matrix<T>(weight, type),
                               optional_row<T>(bias, type),
                               results.slice_rows(first, rows),
                               {}};
      multiply_block(product, 0, i % blocks * kBlockColumns);
    });
  });
}

}  // namespace

PYG_EXPORT(segment_matmul, segment_matmul)

}  // namespace pyg::cpu
