#include <algorithm>
#include <atomic>
#include <cstdint>

#include "common/cpu/isa.h"
#include "common/cpu/parallel.h"
#include "common/export.h"
#include "common/integer.h"

namespace pyg::cpu {
namespace {

constexpr int64_t kRun = 1 << 14;  // Rows that stay in the cache between two passes.

template <class Id>
PYG_INLINE void count_decreases(const Id* ids, int64_t rows, Id* total) {
  Id decreases = 0;
  for (int64_t i = 1; i < rows; ++i) decreases += ids[i] < ids[i - 1];
  *total = decreases;
}

template <class Id>
bool find_offsets(const Id* ids, int64_t rows, int64_t count, int32_t* ptr, int threads) {
  // A run writes the starts of the ids above the last of the run before, up to its own last.
  const int64_t runs = ceil_div(rows, kRun);
  const auto end_of = [&](int64_t run) { return std::min((run + 1) * kRun, rows); };
  const auto last_of = [&](int64_t run) -> int64_t { return run < 0 ? -1 : ids[end_of(run) - 1]; };
  for (int64_t run = 0; run < runs; ++run) {
    if (last_of(run) < last_of(run - 1) || last_of(run) >= count) return false;
  }

  std::atomic<bool> is_valid{true};
  const auto write_starts = [&](int64_t run) {
    const int64_t begin = run * kRun, end = end_of(run);
    const int64_t low = last_of(run - 1), high = last_of(run);
    Id decreases;
    with_isa([&](auto isa) {
      isa.template call<count_decreases<Id>>(ids + begin, end - begin, &decreases);
    });
    if (decreases || ids[begin] < std::max<int64_t>(low, 0)) return is_valid.store(false);
    std::fill(ptr + low + 1, ptr + high + 1, end);
    // Each id's first row writes last. That needs no branch which could be mispredicted.
    const int64_t first = std::upper_bound(ids + begin, ids + end, low) - ids;
#pragma GCC unroll 4
    for (int64_t row = end - 1; row >= first; --row) ptr[ids[row]] = row;
    for (int64_t id = high - 1; id > low; --id) ptr[id] = std::min(ptr[id], ptr[id + 1]);
  };
  parallel_for(runs, threads, [](int64_t) { return 2 * kRun; }, write_starts);
  std::fill(ptr + last_of(runs - 1) + 1, ptr + count + 1, rows);
  return is_valid;
}

// Lists in `ptr` where each id's rows start. Returns whether the ids are sorted and in range.
bool offsets_of(Tensor ids, Tensor ptr, int threads) {
  const auto find = [&](const auto* data) {
    return find_offsets(data, ids.size(0), ptr.size(0) - 1, ptr.data<int32_t>(), threads);
  };
  return ids.dtype() == DType::kInt64 ? find(ids.data<int64_t>()) : find(ids.data<int32_t>());
}

}  // namespace

PYG_EXPORT(offsets_of, offsets_of)

}  // namespace pyg::cpu
