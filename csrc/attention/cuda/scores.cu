// A score for each edge and head. No edge needs another, so a hub is like any other run of edges.
//
// A group of lanes takes one head of a few neighbouring edges. Those mostly share their query,
// which then comes from L1: only the keys travel.
#include "attention/cuda/heads.cuh"

namespace pyg::attention {
namespace {

constexpr int kEdges = 4;

template <class C>
struct Scores {
  Gathered keys, queries;
  Heads heads;
  Atts<C> atts;
  C slope;
  int edges;
  C* out;
};

enum class Kind { kDot, kLeaky, kLeakyByRelation };

template <class V, Kind kKind, class C = Compute<typename V::Element>>
__global__ void __launch_bounds__(kThreads, 8)
    edge_scores_kernel(const __grid_constant__ Scores<C> problem, const Groups groups) {
  const auto& [keys, queries, heads, atts, slope, edges, out] = problem;
  const uint64_t task = warp_index() * groups.count() + groups.mine();
  const unsigned first = task / heads.count * kEdges, head = task % heads.count;

  unsigned sources[kEdges], destinations[kEdges];
  unsigned relations[kEdges] = {};
#pragma unroll
  for (int k = 0; k < kEdges; ++k) {
    const unsigned edge = min(first + k, edges - 1u);  // All lanes must reach the shuffles.
    sources[k] = keys.row(edge), destinations[k] = queries.row(edge);
    if constexpr (kKind == Kind::kLeakyByRelation) relations[k] = atts.relation[destinations[k]];
  }

  C sums[kEdges] = {};
#pragma unroll 1
  for (int j = groups.my_lane() * V::kSize; j < heads.width; j += groups.lanes() * V::kSize) {
    const int column = head * heads.width + j;
    Packed<V> loaded_keys[kEdges], loaded_queries[kEdges];
#pragma unroll
    for (int k = 0; k < kEdges; ++k) {
      loaded_keys[k] = *keys.template at<V>(sources[k], column);
      loaded_queries[k] = *queries.template at<V>(destinations[k], column);
    }
    Vector<C, V::kSize> factors;
#pragma unroll
    for (int k = 0; k < kEdges; ++k) {
      if (kKind != Kind::kDot && (k == 0 || relations[k] != relations[k - 1])) {
        const C* const att = atts.vectors + relations[k] * atts.width + column;
        factors = *reinterpret_cast<const decltype(factors)*>(att);
      }
      const V key = unpack<V>(loaded_keys[k]), query = unpack<V>(loaded_queries[k]);
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) {
        if constexpr (kKind != Kind::kDot) {
          const C inner = C(key[i]) + C(query[i]);
          sums[k] += factors[i] * times_slope(inner, inner, slope);
        } else {
          sums[k] += C(key[i]) * C(query[i]);
        }
      }
    }
  }

  groups.add_each_within(sums);
  if (groups.my_lane() > 0) return;
#pragma unroll
  for (int k = 0; k < kEdges; ++k) {
    if (first + k < edges) out[uint64_t{first + k} * heads.count + head] = sums[k];
  }
}

}  // namespace

void edge_scores(const Options&, Tensor key, Tensor source, Tensor query, Tensor group, Att att,
                 double slope, Tensor out) {
  const Heads heads = Heads::of(key, out);
  heads.with_vector({key, query}, [&](auto vector) {
    using V = decltype(vector);
    using C = Compute<typename V::Element>;
    const Scores<C> problem{Gathered::of(key, source, Tensor()),
                            Gathered::of(query, group, Tensor()),
                            heads,
                            Atts<C>(att),
                            C(slope),
                            int(out.size(0)),
                            out.data<C>()};
    // Up to a cache line at a time. Few lanes need few shuffles.
    const int vectors = heads.width / V::kSize;
    const Groups groups = Groups::covering(vectors, vectors < 16 ? 4 : 8);
    const int64_t lanes = ceil_div(out.size(0), kEdges) * heads.count * groups.lanes();
    const auto kernel = att.relation  ? edge_scores_kernel<V, Kind::kLeakyByRelation>
                        : att.vectors ? edge_scores_kernel<V, Kind::kLeaky>
                                      : edge_scores_kernel<V, Kind::kDot>;
    Device(key.device()).launch(kernel, ceil_div(lanes, kThreads), kThreads, 0, problem, groups);
  });
}

PYG_EXPORT(edge_scores, edge_scores)

}  // namespace pyg::attention
