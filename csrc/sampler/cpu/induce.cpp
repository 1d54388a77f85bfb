// The edges among sampled nodes. Only those that are found are ever stored.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "sampler/cpu/relation.h"

namespace pyg::sampler {
namespace {

// Sorting a hub's edges costs about as much as scanning them this often.
constexpr int64_t kMostScans = 8;

struct Edge {
  int64_t source, id, target;  // The ends are positions.
};

// Keeps the edges whose target was sampled. It looks them up in batches, so that the misses
// overlap.
class Sieve {
 public:
  explicit Sieve(KeyTable positions) : positions_(positions) {}

  void offer(int64_t source, int64_t edge, uint64_t key) {
    keys_[waiting_] = key;
    edges_[waiting_] = {source, edge, 0};
    if (++waiting_ == kBatch) flush();
  }

  std::vector<Edge> finish() {
    flush();
    return std::move(kept_);
  }

 private:
  static constexpr int64_t kBatch = 1024;

  void flush() {
    int64_t count = 0;
    positions_.look_up(keys_, 0, waiting_, [&](int64_t i, uint64_t, KeyTable::Slot slot) {
      edges_[count] = {edges_[i].source, edges_[i].id, slot.position()};
      count += !slot.is_free();
    });
    kept_.insert(kept_.end(), edges_, edges_ + count);
    waiting_ = 0;
  }

  KeyTable positions_;
  uint64_t keys_[kBatch];
  Edge edges_[kBatch];
  int64_t waiting_ = 0;
  std::vector<Edge> kept_;
};

// The ids of the sampled nodes, by subgraph.
class Members {
 public:
  Members(const NodeSet& set, const Context& context)
      : offsets_(context.subgraphs + 1), ids_(set.size()) {
    const uint64_t *const begin = set.keys(), *const end = begin + set.size();
    const Keying keying = context.keying;
    std::for_each(begin, end, [&](uint64_t key) { ++offsets_[keying.subgraph(key)]; });
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    std::for_each(begin, end,
                  [&](uint64_t key) { ids_[--offsets_[keying.subgraph(key)]] = keying.node(key); });
  }

  Indices of(int64_t subgraph) const {
    return {ids_.data() + offsets_[subgraph], offsets_[subgraph + 1] - offsets_[subgraph]};
  }

 private:
  std::vector<int64_t> offsets_, ids_;
};

// A hub's edges by their target, for subgraphs that have fewer nodes than it has edges.
class Hub {
 public:
  Hub(const Graph& graph, Range range) : by_target_(range.count) {
    for (int64_t i = 0; i < range.count; ++i) {
      by_target_[i] = {graph.target(range.start + i), range.start + i};
    }
    std::sort(by_target_.begin(), by_target_.end());
  }

  // Those before `end` that lead to one of `nodes`, in stored order.
  std::vector<int64_t> edges_to(Indices nodes, int64_t end) const {
    std::vector<int64_t> edges;
    for (int64_t i = 0; i < nodes.size(); ++i) {
      auto at = std::lower_bound(by_target_.begin(), by_target_.end(), Entry{nodes[i], 0});
      for (; at != by_target_.end() && *at < Entry{nodes[i], end}; ++at)
        edges.push_back(at->second);
    }
    std::sort(edges.begin(), edges.end());
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());  // Seeds may repeat.
    return edges;
  }

 private:
  using Entry = std::pair<int64_t, int64_t>;
  std::vector<Entry> by_target_;
};

}  // namespace

Picks Relation::induce(Frontier sources, NodeSet& targets, Context& context) {
  const Ranges ranges = candidates(sources, -1, context);
  const Runs runs(ranges);
  const KeyTable positions = targets.positions();
  const Members members(targets, context);

  const auto sift = [&](int64_t run, Sieve& sieve) {
    std::optional<Hub> hub;
    for (const int64_t i : runs[run]) {
      const int64_t subgraph = context.keying.subgraph(sources.keys[i]);
      const auto offer = [&](int64_t edge) {
        sieve.offer(i, edge, context.keying.key(graph_.target(edge), subgraph));
      };
      const auto [start, count] = ranges[i];
      if (runs[run].size() > kMostScans && members.of(subgraph).size() < count) {
        if (!hub) hub.emplace(graph_, runs.edges(run));
        for (const int64_t edge : hub->edges_to(members.of(subgraph), start + count)) offer(edge);
      } else {
        for (int64_t edge = start; edge < start + count; ++edge) offer(edge);
      }
    }
  };

  // Each source has all its edges side by side in one block.
  Picks picks(sources.size);
  std::vector<std::vector<Edge>> blocks(ceil_div(runs.size(), kBlockItems));
  runs.scan(context.threads, [&](int64_t first, int64_t last) {
    Sieve sieve(positions);
    for (int64_t run = first; run < last; ++run)
      __builtin_prefetch(graph_.col.address(runs.edges(run).start));
    for (int64_t run = first; run < last; ++run) sift(run, sieve);
    std::vector<Edge>& edges = blocks[first / kBlockItems] = sieve.finish();
    if (weights_) {
      const auto is_weightless = [&](Edge edge) {
        return weights_.count_positive({edge.id, 1}) == 0;
      };
      edges.erase(std::remove_if(edges.begin(), edges.end(), is_weightless), edges.end());
    }
    for (const Edge& edge : edges) ++picks.offsets[edge.source + 1];
  });

  allocate(picks);
  cpu::parallel_for(
      blocks.size(), context.threads, [&](int64_t b) { return 10 * blocks[b].size(); },
      [&](int64_t b) {
        int64_t source = -1, at = 0;
        for (const Edge& edge : blocks[b]) {
          if (edge.source != source) at = picks.offsets[source = edge.source];
          picks.edges[at] = edge.id;
          picks.targets[at++] = edge.target;
        }
      });
  return picks;
}

}  // namespace pyg::sampler
