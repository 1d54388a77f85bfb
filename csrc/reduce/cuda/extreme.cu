// out[s] = the largest or smallest of x[index[e]] over the entries e of segment s, and arg[s] its
// row.
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/reduce.cuh"

namespace pyg::reduction {
namespace {

template <class V_>
struct ExtremeOp {
  using V = V_;
  using C = Compute<typename V::Element>;
  using Cells = Vector<Largest<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(Cells) < 64 ? 6 : 5;
  static constexpr bool kWritesRows = false;

  Gathered x;
  C sign;  // The smallest is the largest of the negated.
  int64_t no_row;
  Matrix out, arg;  // `arg.data` may be null.

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    for_each_batch<V>(x, piece, column, [&](const Batch<V>& batch) {
      batch.each_element(
          [&](int k, int i, C value) { cells[i].merge({sign * value, int32_t(batch.row(k))}); });
    });
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    const auto found = [&](int i) { return cells[i].row != Largest<C>::kNoRow; };
    store<V>(out, piece.segment, column,
             [&](int i) { return found(i) ? sign * cells[i].value : 0; });
    if (!arg.data) return;
    store<Vector<int64_t, V::kSize>>(arg, piece.segment, column,
                                     [&](int i) { return found(i) ? cells[i].row : no_row; });
  }
};

void extreme(Tensor x, Tensor ptr, Label label, Tensor index, bool is_max, Tensor out, Tensor arg) {
  with_common_vector(x, out, [&](auto vector) {
    const ExtremeOp<decltype(vector)> op{Gathered::of(x, index, Tensor()), is_max ? 1.0f : -1.0f,
                                         x.size(0), describe_rows(out), describe_rows(arg)};
    reduce_segments(op, ptr, label, {index, x}, out);
  });
}

}  // namespace
}  // namespace pyg::reduction

PYG_EXPORT(extreme, pyg::reduction::extreme)
