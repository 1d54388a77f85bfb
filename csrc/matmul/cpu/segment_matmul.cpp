#include <cstdint>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "matmul/cpu/block.h"
#include "matmul/cpu/pieces.h"

namespace pyg::cpu {
namespace {

// Leaves the types of more than `row_limit` rows to the caller.
void segment_matmul(Tensor x, Tensor offsets, Tensor weight, Tensor bias, Tensor out,
                    int64_t row_limit, int threads) {
  prefer_huge_pages(out);
  const Offsets ptr(offsets);
  std::vector<Piece> pieces;
  for (int64_t type = 0; type < ptr.segments(); ++type) {
    if (ptr.length(type) <= row_limit) cut_type(ptr, type, kBlockRows, pieces);
  }

  const int64_t depth = x.size(1), width = out.size(1);
  const int64_t blocks = ceil_div(width, kBlockColumns);
  const auto cycles = [&](int64_t i) {
    return block_cycles(pieces[i / blocks].rows, depth, width);
  };
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    parallel_for(pieces.size() * blocks, threads, cycles, [&](int64_t i) {
      const auto [type, first, rows] = pieces[i / blocks];
      const Product<T> product{matrix<T>(x).slice_rows(first, rows),
                               matrix<T>(weight, type),
                               optional_row<T>(bias, type),
                               matrix<T>(out).slice_rows(first, rows),
                               {}};
      multiply_block(product, 0, i % blocks * kBlockColumns);
    });
  });
}

}  // namespace

PYG_EXPORT(segment_matmul, segment_matmul)

}  // namespace pyg::cpu
