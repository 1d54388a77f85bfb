// Per type, aᵀ · b and the column sums of b.
#include <cstdint>

#include "matmul/cpu/outer.h"
#include "matmul/products.h"

namespace pyg::cpu {
namespace {

struct Outer {
  int64_t height, width;
  int64_t column_blocks = ceil_div(width, kBlockColumns);
  int64_t blocks = std::max<int64_t>(ceil_div(height, kBlockRows), 1) * column_blocks;

  int64_t cycles(int64_t rows) const { return block_cycles(height, rows, width); }

  template <class T, class Out>
  void operator()(const Product<T, Out>& product, int64_t block) const {
    multiply_block(product, block / column_blocks * kBlockRows,
                   block % column_blocks * kBlockColumns);
  }
};

}  // namespace
}  // namespace pyg::cpu

void pyg::segment_outer(const Options& options, Tensor a, Tensor offsets, Tensor b, Tensor out,
                        Tensor sums, Tensor a_index, Tensor b_index) {
  using namespace cpu;
  const Offsets ptr(offsets);
  ptr.check_covers((a_index ? a_index : a).size(0));
  if (b.size(1) == 0) return;
  with_floating_type(a.dtype(), [&](auto zero) {
    using T = decltype(zero);
    sum_over_types(options, indexed_matrix<T>(a, a_index), ptr, indexed_matrix<T>(b, b_index), out,
                   sums, Outer{a.size(1), b.size(1)});
  });
}
