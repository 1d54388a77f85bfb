// One step of a random walk, uniform or biased as in node2vec (Grover and Leskovec, 2016).
//
// `Graph` is each device's own. It has `col`, a checked `edges(node)` and `target(edge)`, and
// `try_sort(row)`, which may point `row` at a sorted copy and tells whether it is now sorted.
#pragma once

#include <cstdint>

#include "common/random.h"
#include "sampler/indices.h"

namespace pyg::sampler {

// Answers whether a node has an edge to another. Rows are stored in any order, and most steps ask
// too little to pay for sorting one.
template <class Graph>
class Neighbors {
 public:
  PYG_PORTABLE Neighbors(const Graph& graph, int64_t node) {
    row_ = graph.col.slice(graph.edges(node));
  }

  PYG_PORTABLE bool contains(int64_t node) {
    if (++questions_ == kQuestionsBeforeSorting) is_sorted_ = Graph::try_sort(row_);
    if (is_sorted_) {
      const int64_t at = partition_point(row_.size(), [&](int64_t i) { return row_[i] < node; });
      return at < row_.size() && row_[at] == node;
    }
    for (int64_t i = 0; i < row_.size(); ++i) {
      if (row_[i] == node) return true;
    }
    return false;
  }

 private:
  static constexpr int kQuestionsBeforeSorting = 32;

  Indices row_;
  int64_t questions_ = 0;
  bool is_sorted_ = false;
};

// A step back has weight 1 / p, one to a neighbour of the previous node 1, and any other 1 / q.
class Bias {
 public:
  explicit Bias(ArgumentReader& reader) : p_(reader.read<double>()), q_(reader.read<double>()) {}

  // The edge that leaves `current`, or kNone at a dead end. A first step has no `previous`.
  template <class Graph>
  PYG_PORTABLE int64_t choose(const Graph& graph, int64_t previous, int64_t current,
                              Random& random) const {
    const Range edges = graph.edges(current);
    const int64_t start = edges.start, count = edges.count;
    if (count == 0) return kNone;
    if (previous == kNone || count == 1 || (p_ == 1 && q_ == 1)) return start + random.below(count);

    // Propose edges uniformly, and accept each with its weight over the largest. With extreme p or
    // q that could go on for ever, so stop once it has cost as much as weighing every edge.
    Neighbors<Graph> near(graph, previous);
    const double least = smaller(smaller(p_, q_), 1);
    for (int64_t trial = 0; trial < count; ++trial) {
      const int64_t edge = start + random.below(count), target = graph.target(edge);
      const double level = random.unit();
      const bool if_near = level < least, if_far = level * q_ < least;
      if (target == previous) {
        if (level * p_ < least) return edge;
      } else if (if_near == if_far ? if_near : near.contains(target) == if_near) {
        return edge;  // The search is skipped where its answer would change nothing.
      }
    }
    const auto kind_of = [&](int64_t i) {
      const int64_t target = graph.target(start + i);
      return target == previous ? kBack : near.contains(target) ? kNear : kFar;
    };
    return start + weigh_all(count, random, kind_of);
  }

  static constexpr int64_t kNone = -1;

 private:
  enum Kind { kBack, kNear, kFar, kKinds };

  PYG_PORTABLE static double smaller(double a, double b) { return a < b ? a : b; }

  // Draws a kind by its total weight, and then one of its edges.
  template <class KindOf>
  PYG_PORTABLE int64_t weigh_all(int64_t count, Random& random, KindOf kind_of) const {
    int64_t members[kKinds] = {};
    for (int64_t i = 0; i < count; ++i) ++members[kind_of(i)];

    // Weights relative to the heaviest kind present can neither overflow nor all vanish.
    const double divisor[kKinds] = {p_, 1, q_};
    double least = divisor[kind_of(0)], total = 0;
    for (int kind = 0; kind < kKinds; ++kind) {
      if (members[kind] > 0) least = smaller(least, divisor[kind]);
    }
    int chosen = 0;
    for (int kind = 0; kind < kKinds; ++kind) {
      if (members[kind] == 0) continue;
      const double weight = members[kind] * (least / divisor[kind]);
      total += weight;
      if (random.unit() * total <= weight) chosen = kind;
    }

    int64_t i = 0;
    for (int64_t skip = random.below(members[chosen]); i + 1 < count; ++i) {
      if (kind_of(i) == chosen && skip-- == 0) break;
    }
    return i;
  }

  double p_, q_;
};

}  // namespace pyg::sampler
