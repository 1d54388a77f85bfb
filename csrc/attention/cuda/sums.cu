// Weighted sums over the edges of each node, and their gradients.
//
// The gradient of the values is such a sum by source, of the gradients of the destinations. That of
// an edge's weight is the same gathered row times the source's own, so one pass gives both.
#include "attention/cuda/heads.cuh"
#include "attention/cuda/numbers.h"
#include "reduce/cells.h"
#include "reduce/cuda/reduce.cuh"

namespace pyg::attention {
namespace {

template <class V_, bool kWithDots>
struct WeightedOp {
  using V = V_;
  using C = Compute<typename V::Element>;
  using Cells = Vector<Sum<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(C) == 8 ? 4 : kWithDots ? 5 : 6;
  static constexpr bool kWritesRows = false;

  Terms<V> terms;
  Matrix out;
  // For the dots, which take the place of the weights.
  Matrix own;
  Groups head_lanes;

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    const Packed<V> mine = kWithDots ? load_own<V>(own, piece, column) : Packed<V>{};
    const auto add = [&](const Batch<V>& batch, const C* factors, auto number_at) {
      C products[Batch<V>::kSize] = {};
      batch.each_element([&](int k, int i, C value) {
        cells[i].value += factors[k] * value;
        if constexpr (kWithDots) products[k] += C(unpack<V>(mine)[i]) * value;
      });
      if constexpr (kWithDots) {
        head_lanes.add_each_within(products);
        if (head_lanes.my_lane() == 0) batch.each([&](int k) { *number_at(k) = products[k]; });
      }
    };
    terms.template for_each_batch<kWithDots>(piece, column, add);
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    store<V, true>(out, piece.segment, column, [&](int i) { return cells[i].value; });
  }
};

void weighted_sums(const Options& options, Tensor x, Walk walk, Tensor weights, Tensor out) {
  const InWalkOrder numbers(options, weights, walk);
  Heads::of(x, weights).with_vector({x, out}, [&](auto vector) {
    const WeightedOp<decltype(vector), false> op{{x, walk, numbers}, describe_rows(out)};
    reduce_segments(op, walk.ptr, Label(), walk.other, out);
  });
}

void weighted_gradients(const Options& options, Tensor grad, Tensor weights, Tensor x,
                        Tensor source, Tensor group, Walk by_source, Tensor grad_weights,
                        Tensor grad_x) {
  const Heads heads = Heads::of(x, weights);
  heads.with_vector({grad, x, grad_x}, [&](auto vector) {
    using Op = WeightedOp<decltype(vector), true>;
    const int vectors = heads.width / Op::V::kSize;
    const Groups head_lanes = Groups::covering(vectors, 32);
    if (head_lanes.lanes() != vectors) {  // No butterfly adds up such a head.
      edge_scores(options, x, source, grad, group, Tensor(), 0, grad_weights);
      return weighted_sums(options, grad, by_source, weights, grad_x);
    }
    const InWalkOrder numbers(options, weights, by_source);
    const Op op{{grad, by_source, numbers}, describe_rows(grad_x), describe_rows(x), head_lanes};
    reduce_segments(op, by_source.ptr, Label(), by_source.other, grad_x);
    put_numbers(numbers, by_source.edge, grad_weights);
  });
}

}  // namespace

PYG_EXPORT(weighted_sums, weighted_sums)
PYG_EXPORT(weighted_gradients, weighted_gradients)

}  // namespace pyg::attention
