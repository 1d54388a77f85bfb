#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

namespace pyg::cpu {

// Calls `work` on up to `threads` threads at once, this one included, and rethrows what it throws.
void run_on_threads(int threads, const std::function<void()>& work);

// Calls `body(i)` for every i below `count`, in no set order. `cycles(i)` is a rough guess at what
// that costs, which balances the threads and keeps small jobs on this one.
template <class Cycles, class Body>
void parallel_for(int64_t count, int threads, Cycles cycles, Body body) {
  constexpr int64_t kMinBatchCycles = 20'000;
  constexpr int kBatchesPerThread = 16;

  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) total += cycles(i);
  if (threads <= 1 || count <= 1 || total < 2 * kMinBatchCycles) {
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }

  const int64_t batch_cycles = std::max(kMinBatchCycles, total / (threads * kBatchesPerThread));
  std::vector<int64_t> bounds{0};
  for (int64_t i = 0, filled = 0; i < count; ++i) {
    filled += cycles(i);
    if (filled < batch_cycles && i + 1 < count) continue;
    bounds.push_back(i + 1);
    filled = 0;
  }

  std::atomic<size_t> next{1};
  run_on_threads(threads, [&] {
    for (size_t batch; (batch = next++) < bounds.size();) {
      for (int64_t i = bounds[batch - 1]; i < bounds[batch]; ++i) body(i);
    }
  });
}

}  // namespace pyg::cpu
