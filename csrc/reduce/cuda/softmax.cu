// The softmax of x[index[e]] over the entries e of each segment, into the same rows of `out`. A
// piece is read twice, the second time from a cache unless its segment is cut. So that
// it is still there, all other accesses stream.
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/reduce.cuh"
#include "reduce/gathers.h"

namespace pyg::reduction {
namespace {

template <class V_>
struct SoftmaxOp {
  using V = V_;
  using T = typename V::Element;
  using C = Compute<T>;
  using Cells = Vector<Exponentials<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(Cells) < 32 && sizeof(T) < 8 ? 6 : 4;
  static constexpr bool kWritesRows = true;

  Gathered x;
  Matrix out;

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    const auto add = [&](const Batch<V>& batch) {
      // Cells leave no registers for a second batch in flight.
      batch.each([&](int k) {
        const unsigned next = batch.entry(k + Batch<V>::kSize);
        if (piece.length > kLongestShort && !x.index && next < piece.end)
          prefetch(x.at<V>(next, column));
      });
      // One new shift for the whole batch.
      const Cells before = cells;
      batch.each_element(
          [&](int, int i, C value) { cells[i].shift = fmax(cells[i].shift, value); });
#pragma unroll
      for (int i = 0; i < V::kSize; ++i)
        cells[i].sum *= rough_exp(before[i].shift - cells[i].shift);
      batch.each_element(
          [&](int, int i, C value) { cells[i].sum += rough_exp(value - cells[i].shift); });
    };
    for_each_batch<V>(x, piece, column, add, piece.is_cut);
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    C shares[V::kSize];
#pragma unroll
    for (int i = 0; i < V::kSize; ++i) shares[i] = cells[i].sum == 0 ? 0 : inverse(cells[i].sum);
    const auto write = [&](const Batch<V>& batch) {
      batch.each([&](int k) {
        const V values = batch.values(k);
        store<V, true>(out, batch.row(k), column, [&](int i) {
          return exponential(C(values[i]) - cells[i].shift) * shares[i];
        });
      });
    };
    for_each_batch<V>(x, piece, column, write, true);
  }

  // The hardware's approximation is poor only for tiny results. A sum does not feel those, and
  // neither does a 16-bit float.
  __device__ static float rough_exp(float value) { return __expf(value); }
  __device__ static double rough_exp(double value) { return exp(value); }
  __device__ static C exponential(C value) {
    return sizeof(T) == 2 ? rough_exp(value) : exp(value);
  }

  // Within one unit in the last place. An exact division is a function call, and costs registers.
  __device__ static float inverse(float value) { return __fdividef(1, value); }
  __device__ static double inverse(double value) { return 1 / value; }
};

void softmax(Tensor x, Tensor ptr, Label label, Tensor index, Tensor out) {
  with_common_vector(x, out, [&](auto vector) {
    const SoftmaxOp<decltype(vector)> op{Gathered::of(x, index, Tensor()), describe_rows(out)};
    reduce_segments(op, ptr, label, {index, x}, out);
  });
}

}  // namespace
}  // namespace pyg::reduction

void pyg::segment_softmax(const Options&, Tensor x, Tensor ptr, Tensor index, Tensor out) {
  reduction::softmax(x, ptr, Label(), index, out);
}

PYG_EXPORT(softmax, pyg::reduction::softmax)
