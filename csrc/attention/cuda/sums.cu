// Weighted sums over the edges of each node, and their gradients.
//
// The gradient of the values is such a sum by source, of the gradients of the destinations. That of
// an edge's weight is the same gathered row times the source's own, so one stream gives both.
#include "attention/cuda/heads.cuh"
#include "attention/cuda/numbers.h"
#include "reduce/cells.h"

namespace pyg::attention {
namespace {

template <class V_>
struct WeightedOp {
  using V = V_;
  using C = Compute<typename V::Element>;
  using Cells = Vector<Sum<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(C) == 8 ? 4 : 6;
  static constexpr bool kWritesRows = false;

  Terms<V> terms;
  Matrix out;

  template <class Rows>
  __device__ Cells reduce(Rows& rows, const Piece& piece, int) const {
    return weighted_sum<V>(rows, piece);
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    store<V, true>(out, piece.segment, column, [&](int i) { return cells[i].value; });
  }
};

template <class V>
struct WeightedAndDotsOp : WeightedOp<V> {
  using typename WeightedOp<V>::C;
  using typename WeightedOp<V>::Cells;

  Matrix own;
  Groups head_lanes;
  C* dots;  // [heads, entries]
  int64_t entries;

  __device__ Cells reduce(Stream<V>& rows, const Piece& piece, int column) const {
    Cells cells{};
    const V mine = unpack<V>(load_own<V>(own, piece, column));
    // The lanes of a head each keep one dot, and then store them side by side.
    C* to = dots + (column / V::kSize >> head_lanes.log2_lanes) * entries + piece.begin;
    const int my_turn = head_lanes.my_lane();
    int turn = 0;
    C kept = 0;
    const auto flush = [&] {
      if (my_turn < turn && rows.has_column) to[my_turn] = kept;
      to += turn, turn = 0;
    };
    rows.for_each(piece, [&](const V& values, C weight) {
      C dot = 0;
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) {
        cells[i].value += weight * C(values[i]);
        dot += C(mine[i]) * C(values[i]);
      }
      dot = head_lanes.add_within_unrolled(dot);
      if (turn == my_turn) kept = dot;
      if (++turn == head_lanes.lanes()) flush();
    });
    flush();
    return cells;
  }
};

void weighted_sums(const Options& options, Tensor x, Walk walk, Tensor weights, Tensor out) {
  const InWalkOrder factors(options, weights, walk);
  const Heads heads = Heads::of(x, weights);
  heads.with_vector({x, out}, [&](auto vector) {
    using V = decltype(vector);
    reduce_walk(WeightedOp<V>{heads.terms<V>(x, walk, factors), describe_rows(out)}, walk, out);
  });
}

void weighted_gradients(const Options& options, Tensor grad, Tensor weights, Tensor x,
                        Tensor source, Tensor group, Walk by_source, Tensor grad_weights,
                        Tensor grad_x) {
  const Heads heads = Heads::of(x, weights);
  heads.with_vector({grad, x, grad_x}, [&](auto vector) {
    using V = decltype(vector);
    using Op = WeightedAndDotsOp<V>;
    const Groups head_lanes = Groups::covering(heads.width / V::kSize, 32);
    const bool has_butterfly = head_lanes.lanes() * V::kSize == heads.width;
    if (!has_butterfly || !suits_stream<V>(by_source.other, grad_x)) {
      edge_scores(options, x, source, grad, group, Att(), 0, grad_weights);
      return weighted_sums(options, grad, by_source, weights, grad_x);
    }
    // Until its turn comes, the result holds the weights in the order of the walk.
    take_numbers(options, weights, by_source.edge, grad_weights);
    const Workspace dots(weights, heads.count, weights.size(0));
    const Op op{{heads.terms<V>(grad, by_source, grad_weights), describe_rows(grad_x)},
                describe_rows(x),
                head_lanes,
                dots.data<typename Op::C>(),
                weights.size(0)};
    stream_segments(op, by_source.ptr, Label(), by_source.other, grad_x);
    put_numbers(Transposed(dots), by_source.edge, grad_weights);
  });
}

}  // namespace

PYG_EXPORT(weighted_sums, weighted_sums)
PYG_EXPORT(weighted_gradients, weighted_gradients)

}  // namespace pyg::attention
