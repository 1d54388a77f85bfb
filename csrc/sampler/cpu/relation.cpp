#include "sampler/cpu/relation.h"

#include <algorithm>
#include <iomanip>
#include <limits>
#include <new>
#include <sstream>
#include <string>

#include "sampler/cpu/blocks.h"
#include "sampler/cpu/draw.h"

namespace pyg::sampler {
namespace {

// With enough digits to tell it from any other time.
template <class T>
std::string spelt(T time) {
  std::ostringstream text;
  text << std::setprecision(std::numeric_limits<T>::max_digits10) << time;
  return text.str();
}

template <class T>
[[noreturn, gnu::cold]] void refuse_times(const Reals& times, int64_t node, T before, T now) {
  if (now != now) times.refuse("must not be NaN, but it is for an edge of node ", node);
  times.refuse("must be non-decreasing along each node's edges, but node ", node,
               " has a non-sorted temporal neighborhood: ", spelt(before), " before ", spelt(now));
}

}  // namespace

// All quotas are known before anything is drawn, so each node writes to a place of its own.
Picks Relation::pick(Frontier frontier, int64_t k, uint64_t first_stream, const Context& context) {
  Picks picks(frontier.size);
  if (k == 0 || frontier.size == 0) return picks;

  const Ranges ranges = candidates(frontier, k, context);
  const bool replace = context.replace && k > 0;
  const auto quota = [&](int64_t count) {
    if (k < 0 || count == 0) return count;
    return replace ? k : std::min(k, count);
  };
  int64_t* const quotas = picks.offsets.data() + 1;
  if (weights_) {
    const Runs runs(ranges);
    count_positive(ranges, runs, context.threads, quotas);
    std::transform(quotas, quotas + frontier.size, quotas, quota);
    allocate(picks);
    draw_weighted(ranges, runs, k, first_stream, context, picks);
    follow(frontier, context, picks, [](auto&&...) {});
  } else {
    for (int64_t i = 0; i < frontier.size; ++i) quotas[i] = quota(ranges[i].count);
    allocate(picks);
    follow(frontier, context, picks, [&](Drawer& drawer, int64_t i, int64_t count, int64_t* edges) {
      const Range range = ranges[i];
      const Stream stream{context.random_key, first_stream + i};
      if (!replace) return drawer.subset(range, count, stream, edges);
      Urn::for_independent(stream, range.count).draw_first(count, edges);
      for (int64_t j = 0; j < count; ++j) edges[j] += range.start;
    });
  }
  return picks;
}

Relation::Ranges Relation::candidates(Frontier frontier, int64_t k, const Context& context) {
  Ranges ranges = edge_ranges(frontier, context);
  if (context.bounds && times()) {
    check_time_order(frontier, context);
    keep_in_time(frontier, k, context, ranges);
  }
  return ranges;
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
  const auto misses = [&](int64_t first, int64_t last) {
    int64_t total = 0;
    for (int64_t i = first; i < last; ++i) total += 1 + ranges[i].count / 4;
    return total;
  };
  for_blocks(fresh.size, context.threads, misses, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) __builtin_prefetch(time_address(ranges[i].start));
    times().with_reader([&](auto time) {
      for (int64_t i = first; i < last; ++i) {
        const auto [start, count] = ranges[i];
        if (count == 0) continue;
        auto before = time(time_index(start));
        for (int64_t edge = start; edge < start + count; ++edge) {
          const auto now = time(time_index(edge));
          if (!(before <= now))
            refuse_times(times(), context.keying.node(fresh.keys[i]), before, now);
          before = now;
        }
      }
    });
  });
}

void Relation::keep_in_time(Frontier frontier, int64_t k, const Context& context,
                            Ranges& ranges) const {
  for_blocks(frontier.size, context.threads, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      __builtin_prefetch(time_address(ranges[i].start + ranges[i].count / 2));
    }
    times().with_reader([&](auto time) {
      for (int64_t i = first; i < last; ++i) {
        Range& range = ranges[i];
        const Instant bound = context.bounds[context.keying.subgraph(frontier.keys[i])];
        range.count = partition_point(range.count, [&](int64_t j) {
          return Instant::of(time(time_index(range.start + j))) <= bound;
        });
        if (context.latest && 0 < k && k < range.count) range = {range.start + range.count - k, k};
      }
    });
  });
}

inline int64_t Relation::time_index(int64_t edge) const {
  if (edge_time_) return edge;
  const int64_t node = graph_.target(edge);
  target_time_.check_covers(node, target_time_.size());
  return node;
}

// Turns the quotas into offsets, and makes room for the edges.
void Relation::allocate(Picks& picks) const {
  add_up_quotas(picks.offsets, graph_.col);
  try {
    picks.edges.resize(picks.size());
    picks.targets.resize(picks.size());
  } catch (const std::bad_alloc&) {
    graph_.col.refuse("would yield a sample of ", picks.size(), " edges, too many for the memory");
  }
}

void Relation::count_positive(const Ranges& ranges, const Runs& runs, int threads,
                              int64_t* counts) const {
  runs.scan(threads, [&](int64_t first, int64_t last) {
    for (int64_t run = first; run < last; ++run) weights_.prefetch(runs.edges(run));
    for (int64_t run = first; run < last; ++run) {
      int64_t read = 0, positive = 0;
      for (const int64_t i : runs[run]) {
        positive += weights_.count_positive({ranges[i].start + read, ranges[i].count - read});
        read = ranges[i].count;
        counts[i] = positive;
      }
    }
  });
}

void Relation::draw_weighted(const Ranges& ranges, const Runs& runs, int64_t k,
                             uint64_t first_stream, const Context& context, Picks& picks) const {
  const auto edges = [&](int64_t i) { return picks.edges.data() + picks.offsets[i]; };
  runs.scan(context.threads, [&](int64_t first, int64_t last) {
    Drawer drawer;
    for (int64_t run = first; run < last; ++run) weights_.prefetch(runs.edges(run));
    for (int64_t run = first; run < last; ++run) {
      const int64_t longest = runs[run].longest();
      if (picks.quota(longest) == 0) continue;
      if (k < 0) {
        weights_.list_positive(ranges[longest], edges(longest));
        for (const int64_t i : runs[run]) {
          if (i != longest) std::copy_n(edges(longest), picks.quota(i), edges(i));
        }
        continue;
      }
      drawer.weigh(ranges[longest], weights_);
      for (const int64_t i : runs[run]) {
        Random random(context.random_key, first_stream + i);
        drawer.weighted(ranges[i], picks.quota(i), context.replace, i == longest, random, edges(i));
      }
    }
  });
}

// Lets `draw(drawer, i, quota, edges)` fill in the edges of each node, and reads their targets.
template <class Draw>
void Relation::follow(Frontier frontier, const Context& context, Picks& picks, Draw draw) const {
  const int64_t* const offsets = picks.offsets.data();
  for_blocks_filling(offsets, frontier.size, context.threads, [&](int64_t first, int64_t last) {
    Drawer drawer;
    for (int64_t i = first; i < last; ++i) {
      const int64_t quota = picks.quota(i);
      int64_t* const edges = picks.edges.data() + offsets[i];
      if (quota > 0) draw(drawer, i, quota, edges);
      for (int64_t j = 0; j < quota; ++j) __builtin_prefetch(graph_.col.address(edges[j]));
    }
    for (int64_t i = first; i < last; ++i) {
      const int64_t subgraph = context.keying.subgraph(frontier.keys[i]);
      for (int64_t j = offsets[i]; j < offsets[i + 1]; ++j) {
        picks.targets[j] = context.keying.key(graph_.target(picks.edges[j]), subgraph);
      }
    }
  });
}

}  // namespace pyg::sampler
