// Attention on rows that all heads share. A lane keeps a few heads in its registers, so that a row
// travels once for all of them.
#include "attention/pool.h"

#include "attention/cuda/parts.cuh"
#include "common/options.h"
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/reduce.cuh"

namespace pyg::attention {
namespace {

using namespace reduction;

constexpr int kHeads = 4;

// Calls `body(k)` for each k below `kMost` and `count`, unrolled.
template <int kMost, class Body>
__device__ __forceinline__ void first(int count, Body body) {
#pragma unroll
  for (int k = 0; k < kMost; ++k) {
    if (k < count) body(k);
  }
}

Matrix describe_heads(Tensor stack) { return describe_matrix(stack, 1, 0, 2); }

// Entry e stands for the heads of group `index[e]`.
struct GatheredHeads : Gathered {
  int count;

  static GatheredHeads of(Tensor stack, Tensor index) {
    return {{describe_heads(stack), index.data<int32_t>(), pyg::last_row(stack, index)},
            checked_size(stack.size(1))};
  }

  template <class V>
  __device__ Packed<V> load(int head, unsigned row, int column) const {
    return *reinterpret_cast<const Packed<V>*>(matrix.at<typename V::Element>(head, row, column));
  }
};

constexpr int kEdges = 2;

// A group of lanes takes a few heads of neighbouring edges. Those mostly share their probes, which
// then come from L1.
template <class V, class C = Compute<typename V::Element>>
__global__ void __launch_bounds__(kThreads, 6)
    pool_dots_kernel(const __grid_constant__ GatheredParts x,
                     const __grid_constant__ GatheredHeads probes, const int edges, const int width,
                     const Groups groups, C* out) {
  const uint64_t task = warp_index() * groups.count() + groups.mine();
  const unsigned tiles = ceil_div(probes.count, kHeads);
  const unsigned first_edge = task / tiles * kEdges, first_head = task % tiles * kHeads;
  const int heads = probes.count - first_head;

  const Packed<V>* rows[kEdges];
  unsigned probe_rows[kEdges];
  first<kEdges>(kEdges, [&](int k) {
    const unsigned edge = min(first_edge + k, edges - 1u);  // All lanes must reach the shuffles.
    rows[k] = x.at<V>(x.row(edge), 0), probe_rows[k] = probes.row(edge);
  });

  C sums[kEdges * kHeads] = {};
#pragma unroll 1
  for (int j = groups.my_lane(); j * V::kSize < width; j += groups.lanes()) {
    Packed<V> own[kEdges], others[kEdges][kHeads] = {};
    first<kEdges>(kEdges, [&](int k) {
      own[k] = rows[k][j];
      first<kHeads>(heads, [&](int h) {
        others[k][h] = probes.load<V>(first_head + h, probe_rows[k], j * V::kSize);
      });
    });
    first<kEdges * kHeads>(kEdges * kHeads, [&](int n) {
      const V a = unpack<V>(own[n / kHeads]), b = unpack<V>(others[n / kHeads][n % kHeads]);
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) sums[n] += C(a[i]) * C(b[i]);
    });
  }

  groups.add_each_within(sums);
  if (groups.my_lane() > 0) return;
  first<kEdges>(edges - int(first_edge), [&](int k) {
    C* const to = out + uint64_t{first_edge + k} * probes.count + first_head;
    first<kHeads>(heads, [&](int h) { to[h] = sums[k * kHeads + h]; });
  });
}

template <class C>
struct SumOfEachHead {
  C values[kHeads] = {};

  __device__ void merge(const SumOfEachHead& other) {
    first<kHeads>(kHeads, [&](int h) { values[h] += other.values[h]; });
  }
};

template <class V_>
struct PoolOp {
  using V = V_;
  using C = Compute<typename V::Element>;
  using Cells = Vector<SumOfEachHead<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(Cells) > 64 || sizeof(C) == 8 ? 4 : 6;
  static constexpr bool kWritesRows = false;
  static constexpr int kBatch = 4;

  GatheredParts x;
  const C* weights;
  int all_heads, first_head;
  Matrix out;

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    for (unsigned next = piece.begin; next < piece.end; next += kBatch * piece.stride) {
      const auto each = [&](auto body) {
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          if (const unsigned entry = next + k * piece.stride; entry < piece.end) body(k, entry);
        }
      };
      unsigned rows[kBatch];
      Packed<V> loaded[kBatch];
      C factors[kBatch][kHeads] = {};
      each([&](int k, unsigned entry) {
        rows[k] = x.row(entry);
        const C* const from = weights + uint64_t{entry} * all_heads + first_head;
        first<kHeads>(all_heads - first_head, [&](int h) { factors[k][h] = __ldg(from + h); });
      });
      each([&](int k, unsigned) { loaded[k] = *x.at<V>(rows[k], column); });
      each([&](int k, unsigned) {
        const V values = unpack<V>(loaded[k]);
#pragma unroll
        for (int i = 0; i < V::kSize; ++i) {
          first<kHeads>(kHeads, [&](int h) { cells[i].values[h] += factors[k][h] * C(values[i]); });
        }
      });
    }
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    first<kHeads>(all_heads - first_head, [&](int h) {
      Matrix of_head = out;
      of_head.data = out.at<typename V::Element>(first_head + h, 0, 0);
      store<V, true>(of_head, piece.segment, column, [&](int i) { return cells[i].values[h]; });
    });
  }
};

constexpr int kMostMixtures = 2;

template <class V_>
struct UnpoolOp {
  using V = V_;
  using T = typename V::Element;
  using C = Compute<T>;
  using Cells = Vector<Sum<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(C) == 8 ? 4 : 6;
  static constexpr bool kWritesRows = false;

  const int32_t* order;
  int mixtures;
  bool adds_to_out;
  Matrix out;
  GatheredHeads stacks[kMostMixtures];
  const C* weights[kMostMixtures];

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    const int heads = stacks[0].count;
    for (unsigned entry = piece.begin; entry < piece.end; entry += piece.stride) {
      const unsigned edge = __ldg(order + entry);
      unsigned rows[kMostMixtures];
      first<kMostMixtures>(mixtures, [&](int m) { rows[m] = stacks[m].row(edge); });
#pragma unroll 1
      for (int head = 0; head < heads; head += kHeads) {
        const auto each = [&](auto body) {
          first<kMostMixtures>(
              mixtures, [&](int m) { first<kHeads>(heads - head, [&](int h) { body(m, h); }); });
        };
        Packed<V> loaded[kMostMixtures][kHeads];
        C factors[kMostMixtures][kHeads];
        each([&](int m, int h) {
          loaded[m][h] = stacks[m].template load<V>(head + h, rows[m], column);
          factors[m][h] = __ldg(weights[m] + uint64_t{edge} * heads + head + h);
        });
        each([&](int m, int h) {
          const V values = unpack<V>(loaded[m][h]);
#pragma unroll
          for (int i = 0; i < V::kSize; ++i) cells[i].value += factors[m][h] * C(values[i]);
        });
      }
    }
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    if (adds_to_out && piece.length == 0) return;
    const auto* before = reinterpret_cast<const V*>(out.at<T>(0, piece.segment, column));
    const V earlier = adds_to_out ? load_streaming(before) : V{};
    store<V, true>(out, piece.segment, column,
                   [&](int i) { return cells[i].value + C(earlier[i]); });
  }
};

void pool_dots(const Options&, List<Tensor> parts, Tensor source, Tensor probes, Tensor group,
               Tensor out) {
  const GatheredParts x(parts, source);
  const GatheredHeads heads = GatheredHeads::of(probes, group);
  const int bytes = std::min(x.vector_bytes, heads.matrix.vector_bytes);
  with_vector_type(probes.dtype(), bytes, [&](auto vector) {
    using V = decltype(vector);
    const int edges = out.size(0), width = checked_size(probes.size(2));
    const Groups groups = Groups::covering(width / V::kSize, 8);  // A cache line at a time.
    const int64_t tasks = ceil_div(out.size(0), kEdges) * ceil_div(heads.count, kHeads);
    Device(out.device())
        .launch(pool_dots_kernel<V>, ceil_div(tasks * groups.lanes(), kThreads), kThreads, 0, x,
                heads, edges, width, groups, out.data<Compute<typename V::Element>>());
  });
}

void pool(const Options&, List<Tensor> parts, Tensor source, Tensor ptr, Tensor weights,
          Tensor out) {
  const GatheredParts x(parts, source);
  const Matrix sums = describe_heads(out);
  with_vector_type(out.dtype(), std::min(x.vector_bytes, sums.vector_bytes), [&](auto vector) {
    using Op = PoolOp<decltype(vector)>;
    const int heads = checked_size(out.size(1));
    for (int head = 0; head < heads; head += kHeads) {
      const Op op{x, weights.data<typename Op::C>(), heads, head, sums};
      reduce_segments(op, ptr, Label(), source, Transposed(out));  // A head sets the width.
    }
  });
}

void unpool(const Options&, List<Mixture> mixtures, Tensor ptr, Tensor order, bool adds_to_out,
            Tensor out) {
  const int count = mixtures.size();
  check(count <= kMostMixtures, "pyg_lib: a kernel got more than ", kMostMixtures, " mixtures");
  int bytes = describe_rows(out).vector_bytes;
  for (const Mixture& each : mixtures) {
    bytes = std::min(bytes, describe_heads(each.rows).vector_bytes);
  }
  with_vector_type(out.dtype(), bytes, [&](auto vector) {
    using Op = UnpoolOp<decltype(vector)>;
    Op op{order.data<int32_t>(), count, adds_to_out, describe_rows(out)};
    for (int m = 0; m < count; ++m) {
      op.stacks[m] = GatheredHeads::of(mixtures[m].rows, mixtures[m].group);
      op.weights[m] = mixtures[m].weights.data<typename Op::C>();
    }
    reduce_segments(op, ptr, Label(), order, out);
  });
}

}  // namespace

PYG_EXPORT(pool_dots, pool_dots)
PYG_EXPORT(pool, pool)
PYG_EXPORT(unpool, unpool)

}  // namespace pyg::attention
