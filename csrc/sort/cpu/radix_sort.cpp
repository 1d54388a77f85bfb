// A stable sort of integers that also gives their rows. One pass deals the rows into buckets by the
// keys' top bits. Each bucket then fits a cache, where it is sorted by the bits that remain.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/export.h"
#include "common/integer.h"

namespace pyg::cpu {
namespace {

constexpr int kMostDigitBits = 11;

int bits_for(uint64_t largest) { return largest ? 64 - __builtin_clzll(largest) : 0; }

// An entry holds a key's low bits above its row. Returns where the sorted entries are: in
// `entries`, or in `spare`.
const uint64_t* sort_bucket(uint64_t* entries, uint64_t* spare, int64_t count, int row_bits,
                            int key_bits) {
  if (key_bits > 0 && count <= 64) std::sort(entries, entries + count);
  if (key_bits == 0 || count <= 64) return entries;
  const int digit_bits = ceil_div(key_bits, ceil_div(key_bits, kMostDigitBits));
  const uint64_t digits = uint64_t{1} << digit_bits;
  for (int shift = row_bits; shift < row_bits + key_bits; shift += digit_bits) {
    const auto digit = [&](uint64_t entry) { return entry >> shift & (digits - 1); };
    int64_t next[1 << kMostDigitBits];
    std::fill_n(next, digits, 0);
    for (int64_t i = 0; i < count; ++i) ++next[digit(entries[i])];
    std::exclusive_scan(next, next + digits, next, int64_t{0});
    for (int64_t i = 0; i < count; ++i) spare[next[digit(entries[i])]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

template <class Key>
bool sort_keys(const Key* keys, int64_t rows, Key* sorted, uint64_t* order, int threads) {
  const int64_t parts = std::clamp<int64_t>(rows >> 16, 1, 4 * threads);
  const auto for_each_part = [&](auto body) {
    parallel_for(
        parts, threads, [&](int64_t) { return 4 * rows / parts; },
        [&](int64_t part) { body(part, rows * part / parts, rows * (part + 1) / parts); });
  };

  std::vector<Key> extremes(2 * parts);
  for_each_part([&](int64_t part, int64_t begin, int64_t end) {
    Key low = keys[begin], high = low;
    for (int64_t i = begin; i < end; ++i)
      low = std::min(low, keys[i]), high = std::max(high, keys[i]);
    extremes[2 * part] = low, extremes[2 * part + 1] = high;
  });
  const auto [low, high] = std::minmax_element(extremes.begin(), extremes.end());
  const uint64_t lowest = *low;
  const int key_bits = bits_for(*high - lowest), row_bits = bits_for(rows - 1);
  // Buckets of about 16,384 rows, or a single pass if that is enough.
  const int top_bits =
      key_bits <= kMostDigitBits ? key_bits : std::clamp(row_bits - 14, 1, kMostDigitBits);
  const int low_bits = key_bits - top_bits;
  if (low_bits + row_bits > 64) return false;

  const int64_t buckets = int64_t{1} << top_bits;
  std::vector<int64_t> places(parts * buckets), starts(buckets + 1);
  for_each_part([&](int64_t part, int64_t begin, int64_t end) {
    int64_t* const counts = &places[part * buckets];
    for (int64_t i = begin; i < end; ++i) ++counts[(keys[i] - lowest) >> low_bits];
  });
  for (int64_t bucket = 0, place = 0; bucket < buckets; starts[++bucket] = place) {
    for (int64_t part = 0; part < parts; ++part)
      place += std::exchange(places[part * buckets + bucket], place);
  }
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1, row_mask = (uint64_t{1} << row_bits) - 1;
  for_each_part([=, &places](int64_t part, int64_t begin, int64_t end) {
    int64_t* const next = &places[part * buckets];
    for (int64_t i = begin; i < end; ++i) {
      const uint64_t key = keys[i] - lowest;
      order[next[key >> low_bits]++] = (key & low_mask) << row_bits | i;
    }
  });

  const auto size_of = [&](int64_t bucket) { return starts[bucket + 1] - starts[bucket]; };
  parallel_for(
      buckets, threads, [&](int64_t bucket) { return 8 * size_of(bucket); },
      [=, &starts](int64_t bucket) {
        const int64_t first = starts[bucket], count = size_of(bucket);
        const std::unique_ptr<uint64_t[]> spare(low_bits ? new uint64_t[count] : nullptr);
        const uint64_t* entries =
            sort_bucket(order + first, spare.get(), count, row_bits, low_bits);
        const uint64_t base = lowest + (uint64_t(bucket) << low_bits);
        for (int64_t i = 0; i < count; ++i) {
          const uint64_t entry = entries[i];
          sorted[first + i] = base + (entry >> row_bits);
          order[first + i] = entry & row_mask;
        }
      });
  return true;
}

// Returns false, and writes nothing, if the keys lie too far apart to share 64 bits with a row.
bool radix_sort(Tensor keys, Tensor sorted, Tensor order, int threads) {
  if (keys.size(0) == 0) return true;
  prefer_huge_pages(sorted);
  prefer_huge_pages(order);
  const auto sort = [&](auto zero) {
    using Key = decltype(zero);
    return sort_keys(keys.data<Key>(), keys.size(0), sorted.data<Key>(), order.data<uint64_t>(),
                     threads);
  };
  switch (keys.dtype()) {
    case DType::kUInt8:
      return sort(uint8_t{});
    case DType::kInt8:
      return sort(int8_t{});
    case DType::kInt16:
      return sort(int16_t{});
    case DType::kInt32:
      return sort(int32_t{});
    case DType::kInt64:
      return sort(int64_t{});
    default:
      fail("pyg_lib: the radix sort takes only integers");
  }
}

}  // namespace

PYG_EXPORT(radix_sort, radix_sort)

}  // namespace pyg::cpu
