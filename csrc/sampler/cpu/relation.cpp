#include "sampler/cpu/relation.h"

#include <algorithm>
#include <new>

#include "sampler/cpu/blocks.h"
#include "sampler/cpu/draw.h"

namespace pyg::sampler {
namespace {

// The cost of reading some ranges from end to end, in misses.
auto scanning(const Buffer<Range>& ranges) {
  return [&ranges](int64_t first, int64_t last) {
    int64_t misses = 0;
    for (int64_t i = first; i < last; ++i) misses += 1 + ranges[i].count / 4;
    return misses;
  };
}

}  // namespace

// All quotas are known before anything is drawn, so each node writes to a place of its own.
Picks Relation::pick(Frontier frontier, int64_t k, Context& context) {
  Picks picks(frontier.size);
  if (k == 0 || frontier.size == 0) return picks;

  Ranges ranges = edge_ranges(frontier, context);
  if (context.bounds && (edge_time_ || target_time_)) {
    check_time_order(frontier, context);
    keep_in_time(frontier, k, context, ranges);
  }
  set_quotas(frontier, k, context, ranges, picks);
  add_up_quotas(picks.offsets, graph_.col);
  try {
    picks.edges.resize(picks.size());
    picks.targets.resize(picks.size());
  } catch (const std::bad_alloc&) {
    graph_.col.refuse("would yield a sample of ", picks.size(), " edges, too many for the memory");
  }
  draw(frontier, k, context, ranges, picks);
  context.streams += frontier.size;
  return picks;
}

Relation::Ranges Relation::edge_ranges(Frontier frontier, const Context& context) const {
  Ranges ranges(frontier.size);
  for_blocks(frontier.size, context.threads, [&](int64_t first, int64_t last) {
    const auto node = [&](int64_t i) { return context.keying.node(frontier.keys[i]); };
    for (int64_t i = first; i < last; ++i) __builtin_prefetch(graph_.rowptr.address(node(i)));
    for (int64_t i = first; i < last; ++i) ranges[i] = graph_.edges(node(i));
  });
  return ranges;
}

void Relation::check_time_order(Frontier frontier, const Context& context) {
  Buffer<uint64_t> keys(frontier.size);
  for (int64_t i = 0; i < frontier.size; ++i) {
    keys[i] = context.keying.key(context.keying.node(frontier.keys[i]), 0);
  }
  const int64_t known = known_in_order_.size();
  known_in_order_.add(keys);
  const Frontier fresh{known_in_order_.keys() + known, known_in_order_.size() - known};

  const Ranges ranges = edge_ranges(fresh, context);
  const Vector& times = edge_time_ ? edge_time_ : target_time_;
  const Vector& per_edge = edge_time_ ? edge_time_ : graph_.col;
  for_blocks(fresh.size, context.threads, scanning(ranges), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) __builtin_prefetch(per_edge.address(ranges[i].start));
    for (int64_t i = first; i < last; ++i) {
      const auto [start, count] = ranges[i];
      for (int64_t edge = start, before = INT64_MIN; edge < start + count; ++edge) {
        const int64_t now = time(edge);
        if (now < before) {
          times.refuse("must ascend along each node's edges, but node ",
                       context.keying.node(fresh.keys[i]),
                       " has a non-sorted temporal neighborhood: ", before, " before ", now);
        }
        before = now;
      }
    }
  });
}

void Relation::keep_in_time(Frontier frontier, int64_t k, const Context& context,
                            Ranges& ranges) const {
  const Vector& per_edge = edge_time_ ? edge_time_ : graph_.col;
  for_blocks(frontier.size, context.threads, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      __builtin_prefetch(per_edge.address(ranges[i].start + ranges[i].count / 2));
    }
    for (int64_t i = first; i < last; ++i) {
      Range& range = ranges[i];
      const int64_t bound = context.bounds[context.keying.subgraph(frontier.keys[i])];
      range.count =
          partition_point(range.count, [&](int64_t j) { return time(range.start + j) <= bound; });
      if (context.latest && 0 < k && k < range.count) range = {range.start + range.count - k, k};
    }
  });
}

void Relation::set_quotas(Frontier frontier, int64_t k, const Context& context,
                          const Ranges& ranges, Picks& picks) const {
  int64_t* const quotas = picks.offsets.data() + 1;
  const auto quota = [&](int64_t candidates) {
    if (k < 0 || candidates == 0) return candidates;
    return context.replace ? k : std::min(k, candidates);
  };
  if (k < 0 || !weights_) {
    for (int64_t i = 0; i < frontier.size; ++i) quotas[i] = quota(ranges[i].count);
    return;
  }

  for_blocks(frontier.size, context.threads, scanning(ranges), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) weights_.prefetch(ranges[i]);
    for (int64_t i = first; i < last; ++i) {
      quotas[i] = quota(weights_.count_positive(ranges[i]));
      if (context.replace && quotas[i] == 0 && ranges[i].count > 0) {
        weights_.refuse("must leave something to draw with 'replace', but all candidate edges of ",
                        "node ", context.keying.node(frontier.keys[i]), " have weight 0");
      }
    }
  });
}

void Relation::draw(Frontier frontier, int64_t k, const Context& context, const Ranges& ranges,
                    Picks& picks) const {
  const bool is_weighted = weights_ && k > 0, replace = context.replace && k > 0;
  const int64_t* const offsets = picks.offsets.data();
  const auto draw_block = [&](int64_t first, int64_t last) {
    Drawer drawer;
    for (int64_t i = first; is_weighted && i < last; ++i) weights_.prefetch(ranges[i]);
    for (int64_t i = first; i < last; ++i) {
      const Range range = ranges[i];
      const int64_t quota = offsets[i + 1] - offsets[i];
      if (quota == 0) continue;
      int64_t* const edges = picks.edges.data() + offsets[i];
      Random random(context.random_key, context.streams + i);
      if (is_weighted) {
        weights_.copy(range, drawer.weights(range.count));
        drawer.weighted(range, quota, replace, random, edges);
      } else if (replace) {
        std::generate_n(edges, quota, [&] { return range.start + random.below(range.count); });
      } else {
        drawer.subset(range, quota, random, edges);
      }
      for (int64_t j = 0; j < quota; ++j) __builtin_prefetch(graph_.col.address(edges[j]));
    }
    for (int64_t i = first; i < last; ++i) {
      const int64_t subgraph = context.keying.subgraph(frontier.keys[i]);
      for (int64_t j = offsets[i]; j < offsets[i + 1]; ++j) {
        picks.targets[j] = context.keying.key(graph_.target(picks.edges[j]), subgraph);
      }
    }
  };
  if (is_weighted) return for_blocks(frontier.size, context.threads, scanning(ranges), draw_block);
  for_blocks_filling(offsets, frontier.size, context.threads, draw_block);
}

}  // namespace pyg::sampler
