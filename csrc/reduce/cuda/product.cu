// out[s] = the product of x[index[e]] over the entries e of segment s.
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/reduce.cuh"

namespace pyg::reduction {
namespace {

template <class V_>
struct ProductOp {
  using V = V_;
  using C = Compute<typename V::Element>;
  using Cells = Vector<Product, V::kSize>;
  static constexpr int kBlocks = 5;
  static constexpr bool kWritesRows = false;

  Gathered x;
  Matrix out;

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    for_each_batch<V>(x, piece, column, [&](const Batch<V>& batch) {
      batch.each_element([&](int, int i, C value) { cells[i].value *= value; });
    });
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    store<V>(out, piece.segment, column, [&](int i) { return C(cells[i].value); });
  }
};

void product(Tensor x, Tensor ptr, Label label, Tensor index, Tensor out) {
  with_common_vector(x, out, [&](auto vector) {
    const ProductOp<decltype(vector)> op{Gathered::of(x, index, Tensor()), describe_rows(out)};
    reduce_segments(op, ptr, label, {index, x}, out);
  });
}

}  // namespace
}  // namespace pyg::reduction

PYG_EXPORT(product, pyg::reduction::product)
