// Multi-hop neighbour sampling over typed nodes and edges. Nothing here waits for the device, and
// the number of launches does not depend on the number of types. Python owns all lasting memory.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "common/export.h"
#include "common/workspace.h"
#include "sampler/cuda/batch.cuh"
#include "sampler/cuda/edges.cuh"
#include "sampler/cuda/launches.cuh"
#include "sampler/cuda/nodes.cuh"

namespace pyg::sampler {
namespace {

int64_t graph_bytes(Shape shape) {
  Arena arena;
  const Graph graph(shape, arena);
  return arena.used();
}

int64_t sample_bytes(Extent extent) {
  Arena arena;
  const Sample sample(extent, Arena(), arena);
  return arena.used();
}

void describe_graph(Tensor memory, Shape shape, List<int64_t> fanouts, List<Relation> relations) {
  std::vector<int32_t> in_turn(relations.size());
  std::iota(in_turn.begin(), in_turn.end(), 0);
  std::stable_sort(in_turn.begin(), in_turn.end(),
                   [&](int a, int b) { return relations[a].target < relations[b].target; });
  for (int turn = 0; turn < shape.relations; ++turn) relations[in_turn[turn]].turn = turn;
  int64_t weights = 0;
  for (Relation& relation : relations) {
    relation.first_weight = weights;
    if (relation.weight) weights += relation.weight.size();
    relation.end_weight = weights;
  }

  Arena arena(memory);
  const Graph graph(shape, arena);
  const Launches launches(memory);
  launches.upload(relations, graph.table);
  launches.upload(in_turn, graph.in_turn);
  launches.upload(fanouts, graph.fanouts);
  for (int height = 1; graph.tree.width(height) > 0; ++height) {
    launches.for_each(graph.tree.width(height), AddUpWeights{graph, height});
  }
}

// Subgraphs are numbered in the order of `seeds`, and entries in that of the types.
void plant(const Launches& launches, const Sample& sample, std::vector<Seeds> seeds) {
  const auto add_up = [&](int64_t Seeds::* first) {
    int64_t total = 0;
    for (Seeds& each : seeds) each.*first = std::exchange(total, total + each.ids.size());
  };
  add_up(&Seeds::first_subgraph);
  std::sort(seeds.begin(), seeds.end(), [](auto& a, auto& b) { return a.type < b.type; });
  add_up(&Seeds::first_entry);

  launches.upload(seeds, sample.seed_table);
  launches.for_each(sample.num_slots(), Clear{sample, int(seeds.size())});
  launches.for_each(sample.seeds, ReadSeeds{sample, int(seeds.size())});
  launches.for_each(sample.seeds, Insert{sample, 0});
}

// Until `Follow` writes the edges, their place serves as the sort's second buffer.
void draw(const Launches& launches, const Hop& hop, int64_t widest) {
  const int64_t longest = hop.replace ? 0 : std::min(widest, hop.room.entries);
  int merges = 0;
  while (longest > int64_t{1} << Pass::kWayBits * (merges + 1)) ++merges;
  int64_t *in = hop.draws, *out = hop.edges;
  if (merges % 2) std::swap(in, out);

  launches.for_each(hop.room.entries, Draw{hop, in});
  if (hop.graph.weights > 0 && !hop.replace) {
    launches.for_each(hop.room.tasks, DrawSuccessively{hop, in});
  }
  for (int pass = 0; pass < merges; ++pass, std::swap(in, out)) {
    launches.for_each(hop.room.entries, Merge{{hop, in, Pass::kWayBits * pass}, out});
  }
  launches.for_each(hop.room.entries, Follow{{hop, in, Pass::kWayBits * merges}});
}

// `widest` has the largest fan-out of each hop.
void grow_sample(Tensor graph, Tensor memory, Extent extent, Tensor record, uint64_t key,
                 bool replace, bool latest, List<int64_t> widest, List<Seeds> seeds) {
  Arena arena(memory);
  Sample sample(extent, Arena(graph), arena);
  sample.record = record.data<Record>();
  const Launches launches(memory);
  plant(launches, sample, std::move(seeds));

  const Shape& shape = extent.shape;
  for (Hop hop{sample, key, replace, latest, 0}; hop.hop < shape.hops; ++hop.hop) {
    launches.scan(shape.relations, OpenHop{hop}, sample.scan);
    launches.scan(sample.room.tasks, PlanTasks{hop}, sample.scan);
    draw(launches, hop, widest[hop.hop]);
    launches.for_each(sample.room.entries, Insert{sample, hop.hop + 1});
    launches.scan(sample.room.entries, AppendNodes{hop}, sample.scan);
    launches.for_each(std::max(shape.relations, shape.types), CloseHop{hop});
  }
}

// `sizes` has the rows of each node type and then of each relation, which must hold the sample.
void write_sample(Tensor graph, Tensor memory, Extent extent, List<int64_t> sizes, Tensor node_ids,
                  Tensor subgraphs, Tensor edge_index, Tensor edge_ids) {
  const int32_t types = extent.shape.types, relations = extent.shape.relations;
  std::vector<int64_t> starts(types + relations + 2);
  std::partial_sum(sizes.begin(), sizes.begin() + types, starts.begin() + 1);
  std::partial_sum(sizes.begin() + types, sizes.end(), starts.begin() + types + 2);
  const Launches launches(memory);
  const Workspace table(memory, starts.size() * sizeof(int64_t));
  launches.upload(starts, table.data<int64_t>());

  Arena arena(memory);
  const Sample sample(extent, Arena(graph), arena);
  const Rows nodes{table.data<int64_t>(), types}, edges{nodes.start + types + 1, relations};
  launches.for_each(node_ids.size(0), WriteNodes{sample, nodes, node_ids.data<int64_t>(),
                                                 subgraphs.data<int64_t>(), node_ids.stride(0)});
  launches.for_each(edge_ids.size(0), WriteEdges{sample, nodes, edges, edge_index.data<int64_t>(),
                                                 edge_ids.data<int64_t>()});
}

}  // namespace

PYG_EXPORT(graph_bytes, graph_bytes)
PYG_EXPORT(sample_bytes, sample_bytes)
PYG_EXPORT(describe_graph, describe_graph)
PYG_EXPORT(grow_sample, grow_sample)
PYG_EXPORT(write_sample, write_sample)

}  // namespace pyg::sampler
