// The gradient of att · leaky_relu(own + other) at one end of the edges, and on request that of
// `att`. The slopes are found again from the two rows.
#include <cub/block/block_reduce.cuh>

#include "attention/cuda/heads.cuh"
#include "attention/cuda/numbers.h"
#include "reduce/cells.h"

namespace pyg::attention {
namespace {

template <class V_, bool kWithAtt>
struct LeakyOp {
  using V = V_;
  using T = typename V::Element;
  using C = Compute<T>;
  using Cells = Vector<Sum<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(C) == 8 ? 4 : 5;
  static constexpr bool kWritesRows = false, kTallies = kWithAtt;

  Terms<V> terms;
  Matrix own, out;
  const C* att;
  C slope;
  bool adds_to_out;
  Cells* tallies;  // Of the gradient of `att`.

  template <class Rows, class... Tally>
  __device__ Cells reduce(Rows& rows, const Piece& piece, int column, Tally&... tally) const {
    Cells cells{};
    const Packed<V> mine = load_own<V>(own, piece, column);
    rows.for_each(piece, [&](const V& other, C grad) {
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) {
        const C inner = C(unpack<V>(mine)[i]) + C(other[i]), term = times_slope(grad, inner, slope);
        cells[i].value += term;
        ((tally[i].value += term * inner), ...);
      }
    });
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    const auto factors = *reinterpret_cast<const Vector<C, V::kSize>*>(att + column);
    const auto* before = reinterpret_cast<const V*>(out.at<T>(0, piece.segment, column));
    const V earlier = adds_to_out ? load_streaming(before) : V{};
    store<V, true>(out, piece.segment, column,
                   [&](int i) { return factors[i] * cells[i].value + C(earlier[i]); });
  }
};

constexpr int kColumnThreads = 256;

// A block for each column.
template <class C>
__global__ void __launch_bounds__(kColumnThreads)
    add_rows_kernel(const C* rows, int count, C* out) {
  C sum = 0;
#pragma unroll 8
  for (int row = threadIdx.x; row < count; row += kColumnThreads) {
    sum += rows[int64_t{row} * gridDim.x + blockIdx.x];
  }
  sum = cub::BlockReduce<C, kColumnThreads>().Sum(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

void leaky_gradient(const Options& options, Tensor own, Tensor others, Walk walk, Tensor grad,
                    Tensor att, double slope, bool adds_to_out, Tensor out, Tensor grad_att) {
  const int64_t width = out.size(1);
  if (width == 0) return;
  const InWalkOrder numbers(options, grad, walk);
  const Heads heads = Heads::of(own, grad);
  heads.with_vector({own, others, out}, [&](auto vector) {
    using V = decltype(vector);
    using C = Compute<typename V::Element>;
    const auto reduce = [&](auto with_att, Vector<Sum<C>, V::kSize>* tallies) {
      const LeakyOp<V, decltype(with_att)::value> op{heads.terms<V>(others, walk, numbers),
                                                     describe_rows(own),
                                                     describe_rows(out),
                                                     att.data<C>(),
                                                     C(slope),
                                                     adds_to_out,
                                                     tallies};
      reduce_walk(op, walk, out);
    };
    if (!grad_att) return reduce(std::false_type(), nullptr);

    const int chunks = Plan(walk.ptr, grad.size(0), width, V::kSize).chunks;
    const Workspace tallies(out, sizeof(C) * chunks * width);
    reduce(std::true_type(), tallies.data<Vector<Sum<C>, V::kSize>>());
    Device(out.device())
        .launch(add_rows_kernel<C>, width, kColumnThreads, 0, tallies.data<const C>(), chunks,
                grad_att.data<C>());
  });
}

}  // namespace

PYG_EXPORT(leaky_gradient, leaky_gradient)

}  // namespace pyg::attention
