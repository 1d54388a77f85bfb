// Multi-hop neighbour sampling over typed nodes and edges. A plain graph has one type of each.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "common/cpu/results.h"
#include "common/export.h"
#include "sampler/cpu/blocks.h"
#include "sampler/cpu/relation.h"

namespace pyg::sampler {
namespace {

struct NodeType {
  Indices seeds;
  NodeSet set;
  std::vector<int64_t> starts{0};  // Of the seeds, of each hop's new nodes, and the end.

  explicit NodeType(ArgumentReader& reader) : seeds(reader) {}

  Frontier found_in(int64_t hop) const {
    return {set.keys() + starts[hop], starts[hop + 1] - starts[hop]};
  }

  // The hop that found a node, which is 0 for a seed.
  int64_t hop_of(int64_t position) const {
    return std::upper_bound(starts.begin(), starts.end(), position) - starts.begin() - 1;
  }
};

struct EdgeType {
  size_t source, target;
  List<int64_t> fanouts;
  Relation relation;
  std::vector<Picks> hops;

  explicit EdgeType(ArgumentReader& reader)
      : source(reader.read<size_t>()),
        target(reader.read<size_t>()),
        fanouts(reader),
        relation(reader) {}
};

// The results for one edge type. `source` and `target` are positions among their nodes.
struct Edges {
  int64_t *source, *target, *id;

  Edges(const cpu::Results& results, int64_t count)
      : source(results.add(count)), target(results.add(count)), id(results.add(count)) {}

  void set(int64_t at, int64_t source_position, const Picks& picks, int64_t pick) const {
    source[at] = source_position;
    target[at] = picks.targets[pick];
    id[at] = picks.edges[pick];
  }
};

void grow(List<NodeType>& nodes, List<EdgeType>& edges, int64_t hops, Context& context) {
  const auto end_hop = [&] {
    for (NodeType& type : nodes) type.starts.push_back(type.set.size());
  };
  int64_t seeds = 0;
  for (NodeType& type : nodes) {
    type.set.add_seeds(context.keys_of(type.seeds, seeds));
    seeds += type.seeds.size();
  }
  end_hop();

  for (int64_t hop = 0; hop < hops; ++hop) {
    for (EdgeType& type : edges) {
      const Frontier frontier = nodes[type.source].found_in(hop);
      Picks picks = type.relation.pick(frontier, type.fanouts[hop], context);
      nodes[type.target].set.add(picks.targets, type.relation.num_targets() * context.subgraphs);
      type.hops.push_back(std::move(picks));
    }
    end_hop();
  }
}

void write_nodes(const NodeType& type, bool disjoint, const Context& context,
                 const cpu::Results& results, int64_t* per_hop) {
  const uint64_t* const keys = type.set.keys();
  int64_t* out = results.add(type.set.size() * (disjoint ? 2 : 1));
  for (int64_t i = 0; i < type.set.size(); ++i) {
    if (disjoint) *out++ = context.keying.subgraph(keys[i]);
    *out++ = context.keying.node(keys[i]);
  }
  for (size_t hop = 0; hop + 1 < type.starts.size(); ++hop) per_hop[hop] = type.found_in(hop).size;
}

// The edges that the hops followed.
void write_followed(const EdgeType& type, const NodeType& sources, int threads,
                    const cpu::Results& results, int64_t* per_hop) {
  const int64_t hops = type.hops.size();
  for (int64_t hop = 0; hop < hops; ++hop) per_hop[hop] = type.hops[hop].size();
  const Edges out(results, std::accumulate(per_hop, per_hop + hops, int64_t{0}));

  for (int64_t hop = 0, done = 0; hop < hops; done += per_hop[hop++]) {
    const Picks& picks = type.hops[hop];
    const int64_t* const offsets = picks.offsets.data();
    for_blocks_filling(offsets, picks.nodes(), threads, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t source = sources.starts[hop] + i;
        for (int64_t j = offsets[i]; j < offsets[i + 1]; ++j) out.set(done + j, source, picks, j);
      }
    });
  }
}

// All edges among the sampled nodes. Each goes to the first hop that has expanded its source and
// knows its target, or else to the last: dropping the last hops then leaves a valid graph.
void write_induced(EdgeType& type, const NodeType& sources, NodeType& targets, Context& context,
                   const cpu::Results& results, int64_t* per_hop) {
  Picks picks = type.relation.pick({sources.set.keys(), sources.set.size()}, -1, context);
  targets.set.find(picks.targets, context.threads);

  const int64_t hops = type.hops.size();
  const auto for_each_inside = [&](auto visit) {
    for (int64_t i = 0; i < picks.nodes(); ++i) {
      const int64_t expanded_in = sources.hop_of(i) + 1;
      for (int64_t j = picks.offsets[i]; j < picks.offsets[i + 1]; ++j) {
        if (picks.targets[j] == NodeSet::kAbsent) continue;
        visit(std::min(std::max(expanded_in, targets.hop_of(picks.targets[j])), hops), i, j);
      }
    }
  };

  // A counting sort by hop. Hop 0 has edges only if there is no other.
  std::vector<int64_t> next(hops + 2);
  for_each_inside([&](int64_t hop, int64_t, int64_t) { ++next[hop + 1]; });
  std::copy(next.begin() + 2, next.end(), per_hop);
  std::partial_sum(next.begin(), next.end(), next.begin());
  const Edges out(results, next.back());
  for_each_inside([&](int64_t hop, int64_t i, int64_t j) { out.set(next[hop]++, i, picks, j); });
}

// The results are the ids of each node type, and then three vectors for each edge type. The counts
// have a row for each type.
void neighbor_sample(const cpu::Results& results, Context context, bool directed, bool disjoint,
                     Tensor node_counts, Tensor edge_counts, List<NodeType> nodes,
                     List<EdgeType> edges) {
  const int64_t hops = edge_counts.size(1);
  grow(nodes, edges, hops, context);

  int64_t* per_hop = node_counts.data<int64_t>();
  for (const NodeType& type : nodes) {
    write_nodes(type, disjoint, context, results, per_hop);
    per_hop += hops + 1;
  }
  per_hop = edge_counts.data<int64_t>();
  for (EdgeType& type : edges) {
    if (directed) {
      write_followed(type, nodes[type.source], context.threads, results, per_hop);
    } else {
      write_induced(type, nodes[type.source], nodes[type.target], context, results, per_hop);
    }
    per_hop += hops;
  }
}

}  // namespace

PYG_EXPORT(neighbor_sample, neighbor_sample)

}  // namespace pyg::sampler
