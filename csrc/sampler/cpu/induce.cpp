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

// Keeps the edges whose target was sampled and whose weight is not 0. It looks them up in batches,
// so that the misses overlap, and counts how many each source keeps.
class Sieve {
 public:
  Sieve(KeyTable positions, const Weights& weights, int64_t* counts)
      : positions_(positions), weights_(weights), counts_(counts) {}

  void offer(int64_t source, int64_t edge, uint64_t key) {
    sources_[waiting_] = source, edges_[waiting_].id = edge, keys_[waiting_] = key;
    if (++waiting_ == kBatch) flush();
  }

  std::vector<Induced::Edge> finish() {
    flush();
    return std::move(kept_);
  }

 private:
  static constexpr int kBatch = 2048;

  void flush() {
    positions_.look_up(keys_, 0, waiting_, [&](int64_t i, uint64_t, KeyTable::Slot slot) {
      edges_[i].target = slot.position();
    });
    int count = 0;
    for (int i = 0; i < waiting_; ++i) {
      const Induced::Edge edge = edges_[count] = edges_[i];
      bool is_kept = edge.target >= 0;
      if (weights_ && is_kept) is_kept = weights_.count_positive({edge.id, 1});
      count += is_kept;
      counts_[sources_[i]] += is_kept;
    }
    kept_.insert(kept_.end(), edges_, edges_ + count);
    waiting_ = 0;
  }

  KeyTable positions_;
  const Weights& weights_;
  int64_t* counts_;
  int waiting_ = 0;
  int64_t sources_[kBatch];
  uint64_t keys_[kBatch];
  Induced::Edge edges_[kBatch];
  std::vector<Induced::Edge> kept_;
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

Induced Relation::induce(Frontier sources, NodeSet& targets, Context& context) {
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

  Induced induced;
  induced.blocks.resize(ceil_div(runs.size(), kBlockItems));
  induced.rows.resize(sources.size);
  std::vector<int64_t> counts(sources.size);
  runs.scan(context.threads, [&](int64_t first, int64_t last) {
    Sieve sieve(positions, weights_, counts.data());
    for (int64_t run = first; run < last; ++run) {
      const auto [start, count] = runs.edges(run);
      for (const int64_t edge : {start, start + count / 2, start + count - 1}) {
        if (count > 0) __builtin_prefetch(graph_.col.address(edge));
      }
    }
    for (int64_t run = first; run < last; ++run) sift(run, sieve);
    const Induced::Edge* next = (induced.blocks[first / kBlockItems] = sieve.finish()).data();
    for (int64_t run = first; run < last; ++run) {
      for (const int64_t i : runs[run]) {
        induced.rows[i] = {next, next + counts[i]};
        next += counts[i];
      }
    }
  });
  return induced;
}

}  // namespace pyg::sampler
