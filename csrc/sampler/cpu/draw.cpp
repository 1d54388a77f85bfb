#include "sampler/cpu/draw.h"

#include <algorithm>
#include <cfloat>
#include <numeric>
#include <utility>

namespace pyg::sampler {
namespace {

// Moves the weights away from both ends of the range of doubles: sums must not overflow, and a
// positive weight must keep its precision.
void rescale(double* weights, int64_t count) {
  const double scale = *std::max_element(weights, weights + count) < 0x1p800 ? 0x1p128 : 0x1p-128;
  for (int64_t i = 0; i < count; ++i) {
    weights[i] = weights[i] > 0 ? std::max(weights[i] * scale, DBL_MIN) : 0;
  }
}

}  // namespace

void Drawer::subset(Range range, int64_t k, Stream stream, int64_t* out) {
  if (k == range.count) return std::iota(out, out + k, range.start);
  if (k == 0) return;
  const Urn urn = Urn::for_subset(stream, range.count, k);
  draws_.resize(k);
  urn.draw_first(k, draws_.data());
  sort_draws(k, urn.values(), out);
  for (int64_t i = 0; i < k; ++i) out[i] += range.start + i;
}

// A few draws are ranked without a branch. More are spread evenly enough for buckets to sort them
// nearly, in linear time.
void Drawer::sort_draws(int64_t k, int64_t values, int64_t* out) {
  constexpr int kMostRanked = 16;
  const int64_t* const draws = draws_.data();
  if (k <= kMostRanked && values < INT32_MAX / kMostRanked) {
    int32_t keys[kMostRanked] = {}, ranks[kMostRanked] = {};
    for (int i = 0; i < k; ++i) keys[i] = draws[i] * kMostRanked + i;
    for (int j = 0; j < k; ++j) {
#pragma GCC unroll 1  // It is vectorised instead.
      for (int i = 0; i < kMostRanked; ++i) ranks[i] += keys[j] < keys[i];
    }
    for (int i = 0; i < k; ++i) out[ranks[i]] = draws[i];
    return;
  }
  int shift = 0;
  while (values >> shift > 4 * k) ++shift;
  buckets_.assign((values >> shift) + 2, 0);
  for (int64_t i = 0; i < k; ++i) ++buckets_[(draws[i] >> shift) + 1];
  std::partial_sum(buckets_.begin(), buckets_.end(), buckets_.begin());
  for (int64_t i = 0; i < k; ++i) out[buckets_[draws[i] >> shift]++] = draws[i];
  for (int64_t i = 1; i < k && shift > 0; ++i) {
    for (int64_t j = i; j > 0 && out[j] < out[j - 1]; --j) std::swap(out[j], out[j - 1]);
  }
}

void Drawer::weigh(Range range, const Weights& weights) {
  tree_.resize(2 * range.count);
  double* const tree = tree_.data();
  weights.copy(range, tree + range.count);
  rescale(tree + range.count, range.count);
  for (int64_t node = range.count - 1; node > 0; --node)
    tree[node] = tree[2 * node] + tree[2 * node + 1];
}

void Drawer::weighted(Range range, int64_t k, bool replace, bool is_last, Random& random,
                      int64_t* out) {
  find_roots(range.count);
  drawn_.clear();
  const int64_t leaf_to_edge = range.start - leaves();
  for (int64_t i = 0; i < k; ++i) {
    const int64_t leaf = draw_leaf(random);
    out[i] = leaf + leaf_to_edge;
    if (replace) continue;
    if (!is_last) drawn_.push_back(tree_[leaf]);
    set_leaf(leaf, 0);
  }
  for (size_t i = 0; i < drawn_.size(); ++i) set_leaf(out[i] - leaf_to_edge, drawn_[i]);
  if (!replace) std::sort(out, out + k);
}

// Of the first `count` leaves.
void Drawer::find_roots(int64_t count) {
  roots_.clear();
  if (count == leaves()) return roots_.push_back(1);
  for (int64_t low = leaves(), high = low + count; low < high; low /= 2, high /= 2) {
    if (low % 2) roots_.push_back(low++);
    if (high % 2) roots_.push_back(--high);
  }
}

// However the level is rounded, it never leads to a sum of 0.
int64_t Drawer::draw_leaf(Random& random) const {
  const double* const tree = tree_.data();
  double total = 0;
  for (const int64_t root : roots_) total += tree[root];
  double level = random.unit() * total;

  int64_t node = 0;
  for (const int64_t root : roots_) {
    if (tree[root] == 0) continue;
    node = root;
    if (level < tree[root]) break;
    level -= tree[root];
  }
  while (node < leaves()) {
    const double left = tree[2 * node];
    const bool goes_right = (level >= left) & (tree[2 * node + 1] > 0);
    level -= goes_right * left;
    node = 2 * node + goes_right;
  }
  return node;
}

// Subtracting a heavy edge from the sums would wipe out the light ones, so they are added up anew.
void Drawer::set_leaf(int64_t leaf, double weight) {
  double* const tree = tree_.data();
  for (tree[leaf] = weight; leaf /= 2;) tree[leaf] = tree[2 * leaf] + tree[2 * leaf + 1];
}

}  // namespace pyg::sampler
