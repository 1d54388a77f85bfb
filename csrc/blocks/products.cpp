// A large block is a segment product of its own, on some columns of the rows where they lie.
#include "blocks/products.h"

#include "blocks/view.h"
#include "common/export.h"
#include "matmul/products.h"

namespace pyg {

void block_matmul(const Options& options, Tensor x, Tensor ptr, Tensor weight, Tensor out,
                  Tensor x_index) {
  if (out.size(0) == 0 || out.size(1) == 0) return;
  const int64_t blocks = weight.size(1), depth = weight.size(2), width = weight.size(3);
  if (blocks > 1 && depth > 0 && small_block_matmul(options, x, ptr, weight, out, x_index)) return;
  for (int64_t block = 0; block < blocks; ++block) {
    segment_matmul(options, View(x).narrow(1, block * depth, depth), ptr,
                   View(weight).select(1, block), Tensor(),
                   View(out).narrow(1, block * width, width), x_index, Tensor());
  }
}

void block_outer(const Options& options, Tensor a, Tensor ptr, Tensor b, Tensor out,
                 Tensor b_index) {
  if (out.size(0) == 0 || a.size(1) == 0 || b.size(1) == 0) return;
  const int64_t blocks = out.size(1), depth = out.size(2), width = out.size(3);
  if (blocks > 1 && small_block_outer(options, a, ptr, b, out, b_index)) return;
  for (int64_t block = 0; block < blocks; ++block) {
    segment_outer(options, View(a).narrow(1, block * depth, depth), ptr,
                  View(b).narrow(1, block * width, width), View(out).select(1, block), Tensor(),
                  Tensor(), b_index);
  }
}

PYG_EXPORT(block_matmul, block_matmul)
PYG_EXPORT(block_outer, block_outer)

}  // namespace pyg
