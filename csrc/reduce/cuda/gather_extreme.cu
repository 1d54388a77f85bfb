// The largest or smallest message of each segment, and the way of its gradient. `Gather` in
// protocols/reduce.py defines both.
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/reduce.cuh"

namespace pyg::reduction {
namespace {

// Rounded as the result is, so that the two can be compared.
template <class T>
__device__ __forceinline__ Compute<T> message(Compute<T> weight, Compute<T> value) {
  return Compute<T>(T(weight * value));
}

template <class V_>
struct TiedOp {
  using V = V_;
  using T = typename V::Element;
  using C = Compute<T>;
  using Cells = Vector<Tied<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(Cells) < 64 && sizeof(T) < 8 ? 5 : 4;
  static constexpr bool kWritesRows = false;

  Gathered x;
  const T* weights;  // May be null.
  C sign;            // The smallest is the largest of the negated.
  Matrix out, ties;  // `ties.data` may be null.

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    for_each_batch<V>(x, piece, column, [&](const Batch<V>& batch) {
      C factors[Batch<V>::kSize];
      batch.each([&](int k) { factors[k] = weights ? sign * C(weights[batch.entry(k)]) : sign; });
      batch.each_element(
          [&](int k, int i, C value) { cells[i].merge({message<T>(factors[k], value), 1}); });
    });
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    store<V>(out, piece.segment, column, [&](int i) { return cells[i].result(sign); });
    if (ties.data) store<V>(ties, piece.segment, column, [&](int i) { return cells[i].sharers(); });
  }
};

template <class V_>
struct MatchesOp {
  using V = V_;
  using T = typename V::Element;
  using C = Compute<T>;
  using Cells = Vector<Sum<C>, V::kSize>;
  static constexpr int kBlocks = 4;
  static constexpr bool kWritesRows = false;

  Matrix x;
  Gathered extremes, shares;
  const T* weights;  // May be null.
  Matrix out;

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    if (piece.begin >= piece.end) return cells;  // Its segment or column may not exist.
    const V own = *reinterpret_cast<const V*>(x.at<T>(0, piece.segment, column));
    for_each_batch<V>(extremes, piece, column, [&](const Batch<V>& batch) {
      const Batch<V> of_shares(shares, piece, batch.entry(0), column, false);
      batch.each([&](int k) {
        const C weight = weights ? C(weights[batch.entry(k)]) : C(1);
        const V extreme = batch.values(k), share = of_shares.values(k);
#pragma unroll
        for (int i = 0; i < V::kSize; ++i) {
          const bool matches = message<T>(weight, C(own[i])) == C(extreme[i]);
          cells[i].value += (matches ? weight : 0) * C(share[i]);
        }
      });
    });
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    store<V>(out, piece.segment, column, [&](int i) { return cells[i].value; });
  }
};

// `ties` is laid out as `out`.
void gather_extreme(Tensor x, Tensor ptr, Tensor index, Tensor weights, bool is_max, Tensor out,
                    Tensor ties) {
  with_common_vector(x, out, [&](auto vector) {
    using Op = TiedOp<decltype(vector)>;
    const Op op{Gathered::of(x, index, Tensor()), weights.data<typename Op::T>(),
                is_max ? 1.0f : -1.0f, describe_rows(out), describe_rows(ties)};
    reduce_segments(op, ptr, Label(), index, out);
  });
}

void gather_matches(Tensor x, Tensor extremes, Tensor shares, Tensor ptr, Tensor index,
                    Tensor weights, Tensor out) {
  int bytes = 16;
  for (Tensor rows : {x, extremes, shares, out}) {
    bytes = std::min(bytes, describe_rows(rows).vector_bytes);
  }
  with_vector_type(x.dtype(), bytes, [&](auto vector) {
    using Op = MatchesOp<decltype(vector)>;
    const Op op{describe_rows(x), Gathered::of(extremes, index, Tensor()),
                Gathered::of(shares, index, Tensor()), weights.data<typename Op::T>(),
                describe_rows(out)};
    reduce_segments(op, ptr, Label(), index, out);
  });
}

}  // namespace

PYG_EXPORT(gather_extreme, gather_extreme)
PYG_EXPORT(gather_matches, gather_matches)

}  // namespace pyg::reduction
