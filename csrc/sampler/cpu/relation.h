// One edge type, and which of its edges a hop follows. Every neighbour sampler is built on `pick`.
#pragma once

#include <cstdint>

#include "common/export.h"
#include "sampler/cpu/graph.h"
#include "sampler/cpu/node_set.h"
#include "sampler/cpu/picks.h"
#include "sampler/cpu/runs.h"
#include "sampler/cpu/weights.h"
#include "sampler/instant.h"
#include "sampler/keying.h"

namespace pyg::sampler {

// What holds for a whole call.
struct Context {
  uint64_t random_key;
  int threads;
  bool replace;
  bool latest;  // Only the latest k edges in time are candidates.
  int64_t subgraphs;
  const Instant* bounds;  // The latest time that each subgraph may see, if there are times.
  Keying keying;

  explicit Context(ArgumentReader& reader)
      : random_key(reader.read<uint64_t>()),
        threads(reader.read<int>()),
        replace(reader.read<bool>()),
        latest(reader.read<bool>()),
        subgraphs(reader.read<int64_t>()),
        bounds(reader.read<Tensor>().data<Instant>()),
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

  // `k` edges of each node, or all if `k` is negative. None is later than its subgraph's bound, and
  // none has weight 0. The nodes draw from the random streams that follow `first_stream`.
  Picks pick(Frontier frontier, int64_t k, uint64_t first_stream, const Context& context);

  // Likewise all edges that lead to one of `targets`, with its position.
  Induced induce(Frontier sources, NodeSet& targets, Context& context);

 private:
  using Ranges = Buffer<Range>;

  Ranges candidates(Frontier frontier, int64_t k, const Context& context);
  Ranges edge_ranges(Frontier frontier, const Context& context) const;
  void check_time_order(Frontier frontier, const Context& context);
  void keep_in_time(Frontier frontier, int64_t k, const Context& context, Ranges& ranges) const;
  void allocate(Picks& picks) const;
  void count_positive(const Ranges& ranges, const Runs& runs, int threads, int64_t* counts) const;
  void draw_weighted(const Ranges& ranges, const Runs& runs, int64_t k, uint64_t first_stream,
                     const Context& context, Picks& picks) const;
  template <class Draw>
  void follow(Frontier frontier, const Context& context, Picks& picks, Draw draw) const;

  const Reals& times() const { return edge_time_ ? edge_time_ : target_time_; }
  // Where an edge's time is in `times()`, and what must be read first to learn it.
  int64_t time_index(int64_t edge) const;
  const void* time_address(int64_t edge) const {
    return edge_time_ ? edge_time_.address(edge) : graph_.col.address(edge);
  }

  Graph graph_;
  Reals target_time_, edge_time_;
  Weights weights_;
  NodeSet known_in_order_;  // Many subgraphs can share a hub: its times are checked once.
};

}  // namespace pyg::sampler
