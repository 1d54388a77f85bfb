#pragma once

#include <algorithm>
#include <cstdint>

#include "common/cpu/parallel.h"
#include "common/integer.h"

namespace pyg::sampler {

// Sampling waits on memory. So a block of items first asks for all the lines that it will need, and
// then reads them: it is long enough for the misses to overlap, and its lines still fit the cache.
constexpr int64_t kBlockItems = 64;

// About what a read costs that misses the cache, while others are under way.
constexpr int64_t kMissCycles = 40;

// Calls `body(first, last)` for each block of `count` items. `misses(first, last)` is its cost.
template <int64_t kItems = kBlockItems, class Misses, class Body>
void for_blocks(int64_t count, int threads, Misses misses, Body body) {
  const auto on_block = [count](int64_t block, auto& function) {
    return function(block * kItems, std::min((block + 1) * kItems, count));
  };
  cpu::parallel_for(
      ceil_div(count, kItems), threads,
      [&](int64_t block) { return kMissCycles * on_block(block, misses); },
      [&](int64_t block) { on_block(block, body); });
}

// The same for items that cost one miss each.
template <int64_t kItems = kBlockItems, class Body>
void for_blocks(int64_t count, int threads, Body body) {
  for_blocks<kItems>(
      count, threads, [](int64_t first, int64_t last) { return last - first; }, body);
}

// The same for items that each write the results from `offsets[i]` up to `offsets[i + 1]`.
template <class Body>
void for_blocks_filling(const int64_t* offsets, int64_t count, int threads, Body body) {
  for_blocks(
      count, threads,
      [&](int64_t first, int64_t last) { return last - first + offsets[last] - offsets[first]; },
      body);
}

}  // namespace pyg::sampler
