// One edge type, and which of its edges a hop follows. Every neighbour sampler is built on `pick`.
#pragma once

#include <cstdint>

#include "common/export.h"
#include "sampler/cpu/graph.h"
#include "sampler/cpu/node_set.h"
#include "sampler/cpu/picks.h"
#include "sampler/cpu/weights.h"

namespace pyg::sampler {

// What holds for a whole call.
struct Context {
  uint64_t random_key;
  int threads;
  bool replace;
  bool latest;  // Only the latest k edges in time are candidates.
  int64_t subgraphs;
  Indices bounds;  // The latest time that each subgraph may see, if there are times.
  Keying keying;
  uint64_t streams = 0;  // Each expansion of a node draws from the next one.

  explicit Context(ArgumentReader& reader)
      : random_key(reader.read<uint64_t>()),
        threads(reader.read<int>()),
        replace(reader.read<bool>()),
        latest(reader.read<bool>()),
        subgraphs(reader.read<int64_t>()),
        bounds(reader),
        keying(subgraphs) {}

  // The keys of seeds, the first of which is seed number `first` of the call.
  Buffer<uint64_t> keys_of(const Indices& seeds, int64_t first = 0) const {
    Buffer<uint64_t> keys(seeds.size());
    for (int64_t i = 0; i < seeds.size(); ++i) {
      keys[i] = keying.key(seeds[i], subgraphs > 1 ? first + i : 0);
    }
    return keys;
  }
};

// The nodes to expand.
struct Frontier {
  const uint64_t* keys;
  int64_t size;
};

class Relation {
 public:
  explicit Relation(ArgumentReader& reader)
      : graph_(reader), target_time_(reader), edge_time_(reader), weights_(reader) {}

  int64_t num_targets() const { return graph_.num_targets; }

  // `k` edges of each node, or all if `k` is negative, none later than its subgraph's bound.
  Picks pick(Frontier frontier, int64_t k, Context& context);

 private:
  using Ranges = Buffer<Range>;

  Ranges edge_ranges(Frontier frontier, const Context& context) const;
  void check_time_order(Frontier frontier, const Context& context);
  void keep_in_time(Frontier frontier, int64_t k, const Context& context, Ranges& ranges) const;
  void set_quotas(Frontier frontier, int64_t k, const Context& context, const Ranges& ranges,
                  Picks& picks) const;
  void draw(Frontier frontier, int64_t k, const Context& context, const Ranges& ranges,
            Picks& picks) const;

  int64_t time(int64_t edge) const {
    return edge_time_ ? edge_time_[edge] : target_time_.of_node(graph_.target(edge));
  }

  Graph graph_;
  Vector target_time_, edge_time_;
  Weights weights_;
  NodeSet known_in_order_;  // Many subgraphs can share a hub: its times are checked once.
};

}  // namespace pyg::sampler
