// Draws by weight, from a tree of sums over all the graph's weights. It is built once and only read
// after that, so any number of subgraphs can draw from a hub, each up to its own time.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "common/random.h"
#include "sampler/cuda/arena.h"
#include "sampler/cuda/reals.cuh"
#include "sampler/indices.h"

namespace pyg::sampler {

// What an edge of positive weight adds to a sum. No one scale keeps every sum of doubles both
// finite and precise. A bad weight adds NaN, and so is noticed only by a range that holds it.
enum Measure { kCount, kScaledUp, kScaledDown, kMeasures };

// Heights count from the weights themselves, which stay where they are. Only whole nodes exist.
class WeightTree {
 public:
  static constexpr int kBits = 4;

  WeightTree(int64_t weights, Arena& arena)
      : weights_(weights), sums_(arena.take<double>(kMeasures * (weights / (leaves(1) - 1)))) {}

  static constexpr int64_t leaves(int height) { return int64_t{1} << kBits * height; }
  constexpr int64_t width(int height) const { return weights_ >> kBits * height; }

  __device__ double& sum(Measure measure, int64_t first_leaf, int height) const {
    int64_t node = first_leaf >> kBits * height;
    for (int lower = 1; lower < height; ++lower) node += width(lower);
    return sums_[node * kMeasures + measure];
  }

 private:
  int64_t weights_;
  double* sums_;
};

// The weights of one relation, whose edge 0 is the leaf `first`.
struct Weights {
  const WeightTree& tree;
  const Reals& values;
  int64_t first;

  __device__ void add_up(int64_t leaf, int height) const {
    double sums[kMeasures] = {};
    for (int child = 0; child < WeightTree::leaves(1); ++child) {
      const int64_t at = leaf + child * WeightTree::leaves(height - 1);
#pragma unroll
      for (int m = 0; m < kMeasures; ++m) sums[m] += mass(Measure(m), at, height - 1);
    }
#pragma unroll
    for (int m = 0; m < kMeasures; ++m) tree.sum(Measure(m), leaf, height) = sums[m];
  }

  __device__ double sum(Measure measure, Range range) const {
    double total = 0;
    for (int64_t at = first + range.start, end = at + range.count; at < end;) {
      const int height = tallest(at, end - at);
      total += mass(measure, at, height);
      at += WeightTree::leaves(height);
    }
    return total;
  }

  __device__ Measure scale_for(Range range) const {
    return sum(kScaledUp, range) < 0x1p1000 ? kScaledUp : kScaledDown;
  }

  // The edge at which the sum passes `level`. However that is rounded, its weight is not 0.
  __device__ int64_t find(Measure measure, Range range, double level) const {
    int64_t at = first + range.start, end = at + range.count;
    for (int64_t widest = range.count; end - at > 1; widest = end - at - 1) {
      Range found{at, 1};
      while (at < end) {
        const int height = tallest(at, min(end - at, widest));
        const double part = mass(measure, at, height);
        if (part > 0) found = {at, WeightTree::leaves(height)};
        if (level < part) break;
        level -= part;
        at += WeightTree::leaves(height);
      }
      at = found.start, end = at + found.count;
    }
    return at - first;
  }

 private:
  // The height of the tallest node that starts at a leaf and has at most `most` leaves.
  __device__ static int tallest(int64_t leaf, int64_t most) {
    int height = 0;
    while (WeightTree::leaves(height + 1) <= most && !(leaf & (WeightTree::leaves(height + 1) - 1)))
      ++height;
    return height;
  }

  __device__ double mass(Measure measure, int64_t leaf, int height) const {
    if (height > 0) return tree.sum(measure, leaf, height);
    const double weight = values[leaf - first].nearest;
    if (weight == 0) return 0;
    if (!(weight > 0 && weight <= DBL_MAX)) return NAN;
    if (measure == kCount) return 1;
    return measure == kScaledUp ? weight * 0x1p128 : fmax(weight * 0x1p-128, DBL_MIN);
  }
};

// Successive draws without replacement. The drawn edges cut a range into gaps, which form a heap of
// sums. Those are added up anew, since subtracting a heavy edge would wipe out the light ones.
class Gaps {
 public:
  struct Gap {
    Range range;
    double own, with_children;
  };

  // `memory` has room for a gap for each draw.
  __device__ Gaps(Weights weights, Range range, Gap* memory)
      : weights_(weights), measure_(weights.scale_for(range)), gaps_(memory) {
    set(0, range);
  }

  __device__ int64_t draw(Random& random, bool is_last) {
    double level = random.unit() * total(0);
    int64_t i = 0;
    for (;;) {
      const double own = gaps_[i].own, left = total(2 * i + 1), right = total(2 * i + 2);
      if (level < own || !(left + right > 0)) break;
      level -= own;
      const bool goes_right = level >= left && right > 0;
      if (goes_right) level -= left;
      i = 2 * i + 1 + goes_right;
    }
    const Range range = gaps_[i].range;
    const int64_t edge = weights_.find(measure_, range, level);
    if (!is_last) {
      set(size_++, {edge + 1, range.end() - edge - 1});
      set(i, {range.start, edge - range.start});
    }
    return edge;
  }

 private:
  __device__ double total(int64_t i) const { return i < size_ ? gaps_[i].with_children : 0; }

  __device__ void set(int64_t i, Range range) {
    gaps_[i].range = range;
    gaps_[i].own = weights_.sum(measure_, range);
    for (;; i = (i - 1) / 2) {
      gaps_[i].with_children = gaps_[i].own + total(2 * i + 1) + total(2 * i + 2);
      if (i == 0) break;
    }
  }

  Weights weights_;
  Measure measure_;
  Gap* gaps_;
  int64_t size_ = 1;
};

}  // namespace pyg::sampler
