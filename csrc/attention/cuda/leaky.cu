// The gradient of att · leaky_relu(own + other) at one end of the edges, and on request that of
// `att`: with relations, each node's share of it. The slopes are found again from the two rows.
#include <cub/block/block_reduce.cuh>

#include "attention/cuda/heads.cuh"
#include "attention/cuda/numbers.h"
#include "reduce/cells.h"

namespace pyg::attention {
namespace {

enum class OfAtt { kNothing, kTotal, kShares };

template <OfAtt kOfAtt>
using With = std::integral_constant<OfAtt, kOfAtt>;

template <class C>
struct SumAndShare : Sum<C> {
  C share = 0;

  __device__ void merge(const SumAndShare& other) { Sum<C>::merge(other), share += other.share; }
};

template <class V_, OfAtt kOfAtt>
struct LeakyOp {
  using V = V_;
  using T = typename V::Element;
  using C = Compute<T>;
  using Wide = Vector<C, V::kSize>;
  static constexpr bool kTallies = kOfAtt == OfAtt::kTotal, kShares = kOfAtt == OfAtt::kShares;
  using Cells = Vector<std::conditional_t<kShares, SumAndShare<C>, Sum<C>>, V::kSize>;
  static constexpr int kBlocks = sizeof(C) == 8 ? 4 : 5;
  static constexpr bool kWritesRows = false;

  Terms<V> terms;
  Matrix own, out;
  Atts<C> atts;
  C slope;
  bool adds_to_out;
  Cells* tallies;
  C* shares;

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
        if constexpr (kShares) cells[i].share += term * inner;
      }
    });
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    const auto factors = *reinterpret_cast<const Wide*>(atts.of(piece.segment) + column);
    const auto* before = reinterpret_cast<const V*>(out.at<T>(0, piece.segment, column));
    const V earlier = adds_to_out ? load_streaming(before) : V{};
    store<V, true>(out, piece.segment, column,
                   [&](int i) { return factors[i] * cells[i].value + C(earlier[i]); });
    if constexpr (kShares) {
      Wide share;
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) share[i] = cells[i].share;
      *reinterpret_cast<Wide*>(shares + piece.segment * atts.width + column) = share;
    }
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
                    Att att, double slope, bool adds_to_out, Tensor out, Tensor grad_att) {
  const int64_t width = out.size(1);
  if (width == 0) return;
  const InWalkOrder numbers(options, grad, walk);
  const Heads heads = Heads::of(own, grad);
  heads.with_vector({own, others, out}, [&](auto vector) {
    using V = decltype(vector);
    using C = Compute<typename V::Element>;
    const auto reduce = [&](auto of_att, void* tallies) {
      using Op = LeakyOp<V, decltype(of_att)::value>;
      const Op op{heads.terms<V>(others, walk, numbers),
                  describe_rows(own),
                  describe_rows(out),
                  Atts<C>(att),
                  C(slope),
                  adds_to_out,
                  static_cast<typename Op::Cells*>(tallies),
                  grad_att.data<C>()};
      reduce_walk(op, walk, out);
    };
    if (!grad_att) return reduce(With<OfAtt::kNothing>(), nullptr);
    if (att.relation) return reduce(With<OfAtt::kShares>(), nullptr);

    const int chunks = Plan(walk.ptr, grad.size(0), width, V::kSize).chunks;
    const Workspace tallies(out, sizeof(C) * chunks * width);
    reduce(With<OfAtt::kTotal>(), tallies.data());
    Device(out.device())
        .launch(add_rows_kernel<C>, width, kColumnThreads, 0, tallies.data<const C>(), chunks,
                grad_att.data<C>());
  });
}

}  // namespace

PYG_EXPORT(leaky_gradient, leaky_gradient)

}  // namespace pyg::attention
