// Drawing k of one node's edges. Distinct edges come in stored order.
#pragma once

#include <cstdint>
#include <vector>

#include "common/random.h"
#include "sampler/cpu/weights.h"
#include "sampler/indices.h"
#include "sampler/urn.h"

namespace pyg::sampler {

// Keeps its scratch memory from one node to the next.
class Drawer {
 public:
  // A uniform k-subset, at a cost that ignores the length of the range.
  void subset(Range range, int64_t k, Stream stream, int64_t* out);

  // Reads the weights of some edges, for any number of calls to `weighted`.
  void weigh(Range range, const Weights& weights);

  // Successive draws in proportion to weight, at a cost that grows with the logarithm of the range.
  // That must start where the weighed one does, lie within it, and have enough positive weights.
  // The last call for some weights need not put back those that it has drawn.
  void weighted(Range range, int64_t k, bool replace, bool is_last, Random& random, int64_t* out);

 private:
  void sort_draws(int64_t k, int64_t values, int64_t* out);

  int64_t leaves() const { return tree_.size() / 2; }
  void find_roots(int64_t count);
  int64_t draw_leaf(Random& random) const;
  void set_leaf(int64_t leaf, double weight);

  std::vector<int64_t> draws_, buckets_;
  // The weights are the leaves of a tree of sums, where node i has the children 2i and 2i + 1.
  std::vector<double> tree_;
  std::vector<int64_t> roots_;  // Of the subtrees that make up a range.
  std::vector<double> drawn_;   // The weights that are out of the tree for now.
};

}  // namespace pyg::sampler
