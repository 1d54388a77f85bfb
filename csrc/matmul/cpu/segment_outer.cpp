// Per type, aᵀ · b and the column sums of b, or the symmetric xᵀ · x.
#include <cstdint>

#include "matmul/cpu/copy.h"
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

// Mirrored entries are sums of the same products in the same order, and so equal in every bit. A
// type takes only its upper triangle if that saves more than copying it to the lower one costs.
struct Symmetric : Outer {
  bool is_halved(int64_t rows) const { return rows >= (width > 256 ? 96 : 64) && width > 32; }

  template <class T, class Out>
  void operator()(Product<T, Out> product, int64_t block) const {
    if (is_halved(product.b.rows)) {
      product.diagonal = 0;
      const int64_t last_column = (block % column_blocks + 1) * kBlockColumns - 1;
      if (last_column < block / column_blocks * kBlockRows) return;
    }
    Outer::operator()(product, block);
  }
};

constexpr int64_t kMirroredRows = 16;

// Fills a strip of rows up to the diagonal. Only the bits of `T` matter.
template <class T>
PYG_INLINE void mirror_strip(Matrix<T> matrix, int64_t top) {
  const Matrix<T> strip = matrix.slice_rows(top, kMirroredRows);
  copy_columns(matrix.transposed().slice_rows(top, kMirroredRows).slice_columns(0, top),
               strip.slice_columns(0, top));
  for (int64_t i = top; i < top + strip.rows; ++i) {
    for (int64_t j = top; j < i; ++j) *matrix.at(i, j) = *matrix.at(j, i);
  }
}

void segment_syrk(const Options& options, Tensor x, Tensor offsets, Tensor out) {
  const Offsets ptr(offsets);
  ptr.check_covers(x.size(0));
  const int64_t width = x.size(1), strips = ceil_div(width, kMirroredRows);
  if (width == 0) return;
  const Symmetric kernel{{width, width}};
  const auto is_halved = [&](int64_t i) { return kernel.is_halved(ptr.length(i / strips)); };
  const auto cycles = [&](int64_t i) { return is_halved(i) ? width * kMirroredRows : 0; };
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, T>;
    sum_over_types(options, matrix<T>(x), ptr, matrix<T>(x), out, Tensor(), kernel);
    with_isa([&](auto isa) {
      parallel_for(ptr.segments() * strips, options.threads, cycles, [&](int64_t i) {
        if (!is_halved(i)) return;
        decltype(isa)::template call<mirror_strip<Bits>>(matrix<Bits>(out, i / strips),
                                                         i % strips * kMirroredRows);
      });
    });
  });
}

}  // namespace

PYG_EXPORT(segment_syrk, segment_syrk)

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
