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
#include "sampler/urn.h"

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
  Induced induced;
  std::vector<int64_t> starts;  // Of the edges outside any hop, of each hop's, and the end.

  explicit EdgeType(ArgumentReader& reader)
      : source(reader.read<size_t>()),
        target(reader.read<size_t>()),
        fanouts(reader),
        relation(reader) {}
};

// The results for one edge type. `source` and `target` are positions among their nodes.
struct Edges {
  int64_t *source, *target, *id;

  explicit Edges(cpu::Results& results)
      : source(results.next()), target(results.next()), id(results.next()) {}

  void set(int64_t at, int64_t source_position, int64_t target_position, int64_t edge) const {
    source[at] = source_position;
    target[at] = target_position;
    id[at] = edge;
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
      const uint64_t stream = stream_of(&type - edges.data(), nodes[type.source].starts[hop]);
      Picks picks = type.relation.pick(frontier, type.fanouts[hop], stream, context);
      nodes[type.target].set.add(picks.targets, type.relation.num_targets() * context.subgraphs);
      type.hops.push_back(std::move(picks));
    }
    end_hop();
  }
}

// Calls `visit(hop, source, edge)` for each induced edge. It goes to the first hop that has
// expanded its source and knows its target, or else to the last: dropping the last hops then leaves
// a valid graph. Hops count from 1 here, and 0 stands for a sample that has none.
template <class Visit>
void for_each_induced(const EdgeType& type, const List<NodeType>& nodes, Visit visit) {
  const int64_t hops = type.hops.size();
  for (size_t i = 0; i < type.induced.rows.size(); ++i) {
    const int64_t expanded_in = nodes[type.source].hop_of(i) + 1;
    for (const Induced::Edge edge : type.induced.rows[i]) {
      // Most nodes are from the last hops, and need no search for the target's.
      const int64_t hop = expanded_in >= hops
                              ? hops
                              : std::max(expanded_in, nodes[type.target].hop_of(edge.target));
      visit(hop, i, edge);
    }
  }
}

// Sets `type.starts`, and for an undirected sample finds the edges first.
void count_edges(EdgeType& type, List<NodeType>& nodes, bool directed, Context& context) {
  type.starts.assign(type.hops.size() + 2, 0);
  if (directed) {
    for (size_t hop = 0; hop < type.hops.size(); ++hop)
      type.starts[hop + 2] = type.hops[hop].size();
  } else {
    const NodeSet& sources = nodes[type.source].set;
    type.induced =
        type.relation.induce({sources.keys(), sources.size()}, nodes[type.target].set, context);
    for_each_induced(type, nodes,
                     [&](int64_t hop, int64_t, Induced::Edge) { ++type.starts[hop + 1]; });
  }
  std::partial_sum(type.starts.begin(), type.starts.end(), type.starts.begin());
}

void write_nodes(const NodeSet& set, bool disjoint, Keying keying, int64_t* out) {
  for (int64_t i = 0; i < set.size(); ++i) {
    if (disjoint) *out++ = keying.subgraph(set.keys()[i]);
    *out++ = keying.node(set.keys()[i]);
  }
}

void write_followed(const EdgeType& type, const NodeType& sources, int threads, Edges out) {
  for (size_t hop = 0; hop < type.hops.size(); ++hop) {
    const Picks& picks = type.hops[hop];
    const int64_t *const offsets = picks.offsets.data(), done = type.starts[hop + 1];
    for_blocks_filling(offsets, picks.nodes(), threads, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t source = sources.starts[hop] + i;
        for (int64_t j = offsets[i]; j < offsets[i + 1]; ++j) {
          out.set(done + j, source, picks.targets[j], picks.edges[j]);
        }
      }
    });
  }
}

void write_induced(const EdgeType& type, const List<NodeType>& nodes, Edges out) {
  std::vector<int64_t> next = type.starts;
  for_each_induced(type, nodes, [&](int64_t hop, int64_t source, Induced::Edge edge) {
    out.set(next[hop]++, source, edge.target, edge.id);
  });
}

// Writes the size of each hop, from the starts that follow `skipped` others. Returns its own end.
int64_t* write_counts(const std::vector<int64_t>& starts, int skipped, int64_t* out) {
  for (size_t i = skipped + 1; i < starts.size(); ++i) *out++ = starts[i] - starts[i - 1];
  return out;
}

// The results are the ids of each node type, and then three vectors for each edge type. The counts
// have a row for each type.
cpu::Writer neighbor_sample(Tensor lengths, Context context, bool directed, bool disjoint,
                            Tensor node_counts, Tensor edge_counts, List<NodeType> nodes,
                            List<EdgeType> edges) {
  grow(nodes, edges, edge_counts.size(1), context);

  int64_t *length = lengths.data<int64_t>(), *counts = node_counts.data<int64_t>();
  for (const NodeType& type : nodes) {
    *length++ = type.set.size() * (disjoint ? 2 : 1);
    counts = write_counts(type.starts, 0, counts);
  }
  counts = edge_counts.data<int64_t>();
  for (EdgeType& type : edges) {
    count_edges(type, nodes, directed, context);
    length = std::fill_n(length, 3, type.starts.back());
    counts = write_counts(type.starts, 1, counts);
  }

  return cpu::Writer([nodes = std::move(nodes), edges = std::move(edges), directed, disjoint,
                      keying = context.keying, threads = context.threads](cpu::Results results) {
    for (const NodeType& type : nodes) write_nodes(type.set, disjoint, keying, results.next());
    for (const EdgeType& type : edges) {
      if (directed) {
        write_followed(type, nodes[type.source], threads, Edges(results));
      } else {
        write_induced(type, nodes, Edges(results));
      }
    }
  });
}

}  // namespace

PYG_EXPORT(neighbor_sample, neighbor_sample)

}  // namespace pyg::sampler
