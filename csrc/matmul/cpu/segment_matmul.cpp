#include <cstdint>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/pieces.h"
#include "common/cpu/scalar.h"
#include "matmul/cpu/block.h"
#include "matmul/products.h"

namespace pyg {

using namespace cpu;

void segment_matmul(const Options& options, Tensor x, Tensor offsets, Tensor weight, Tensor bias,
                    Tensor out, Tensor x_index, Tensor out_index) {
  const Offsets ptr(offsets);
  ptr.check_covers((x_index ? x_index : x).size(0));
  prefer_huge_pages(out);
  std::vector<Piece> pieces;
  for (int64_t type = 0; type < ptr.segments(); ++type) {
    if (ptr.length(type) <= options.row_limit) cut_segment(ptr, type, kBlockRows, pieces);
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
    parallel_for(pieces.size() * blocks, options.threads, cycles, [&](int64_t i) {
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

}  // namespace pyg
