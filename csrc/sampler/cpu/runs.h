#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "sampler/cpu/blocks.h"
#include "sampler/cpu/buffer.h"
#include "sampler/indices.h"

namespace pyg::sampler {

// The numbers of some ranges that start at the same edge, from the shortest to the longest.
struct Run {
  const int64_t *first, *last;

  const int64_t* begin() const { return first; }
  const int64_t* end() const { return last; }
  int64_t size() const { return last - first; }
  int64_t longest() const { return last[-1]; }
};

// Many subgraphs can share a hub, each up to its own time. Their ranges form one run, so that the
// hub's edges are read for all of them at once. A short range is not worth sorting, and runs alone.
class Runs {
 public:
  explicit Runs(const Buffer<Range>& ranges) : ranges_(ranges), order_(ranges.size()) {
    constexpr int64_t kLongestAlone = 64;
    auto alone = order_.begin(), shared = order_.end();
    for (size_t i = 0; i < ranges.size(); ++i) {
      *(ranges[i].count <= kLongestAlone ? alone++ : --shared) = i;
    }
    std::sort(shared, order_.end(), [&](int64_t a, int64_t b) {
      return std::tie(ranges[a].start, ranges[a].count) <
             std::tie(ranges[b].start, ranges[b].count);
    });
    offsets_.reserve(order_.size() + 1);
    for (auto at = order_.begin(); at != order_.end(); ++at) {
      if (at > shared && ranges[*at].start == ranges[at[-1]].start) continue;
      offsets_.push_back(at - order_.begin());
    }
    offsets_.push_back(order_.size());
  }

  int64_t size() const { return offsets_.size() - 1; }
  Run operator[](int64_t i) const {
    return {&order_[offsets_[i]], order_.data() + offsets_[i + 1]};
  }
  // The edges that any range of a run has.
  Range edges(int64_t i) const { return ranges_[(*this)[i].longest()]; }

  // Calls `body(first, last)` for each block of runs, which reads their edges from end to end.
  template <class Body>
  void scan(int threads, Body body) const {
    const auto misses = [&](int64_t first, int64_t last) {
      int64_t total = offsets_[last] - offsets_[first];
      for (int64_t i = first; i < last; ++i) total += edges(i).count / 4;
      return total;
    };
    for_blocks(size(), threads, misses, body);
  }

 private:
  const Buffer<Range>& ranges_;
  Buffer<int64_t> order_, offsets_;
};

}  // namespace pyg::sampler
