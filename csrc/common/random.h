#pragma once

#include <cstdint>

#include "common/portable.h"

namespace pyg {

// Philox4x32-10 (Salmon et al., 2011). Its output is a function of the key, the stream's number and
// the position within the stream. Each piece of work has a stream of its own, so what it draws does
// not depend on the thread that runs it.
class Random {
 public:
  Random() = default;
  PYG_PORTABLE Random(uint64_t key, uint64_t stream) : key_(key), stream_(stream) {}

  // Uniform in [0, bound), with no bias.
  PYG_PORTABLE int64_t below(int64_t bound) {
    if (bound > UINT32_MAX) return below_wide(bound);
    // Lemire, 2019: the division is needed only next to a boundary between two results.
    const uint32_t range = bound;
    uint64_t scaled = uint64_t{word()} * range;
    if (static_cast<uint32_t>(scaled) < range) {
      const uint32_t surplus = -range % range;
      while (static_cast<uint32_t>(scaled) < surplus) scaled = uint64_t{word()} * range;
    }
    return scaled >> 32;
  }

  // Uniform in [0, 1).
  PYG_PORTABLE double unit() { return static_cast<int64_t>(two_words() >> 11) * 0x1p-53; }

 private:
  PYG_PORTABLE int64_t below_wide(uint64_t range) {
    const uint64_t surplus = -range % range;
    uint64_t bits = two_words();
    while (bits < surplus) bits = two_words();
    return bits % range;
  }

  PYG_PORTABLE uint64_t two_words() {
    const uint64_t high = word();
    return high << 32 | word();
  }

  // The words move up in turn, since a GPU cannot index its registers.
  PYG_PORTABLE uint32_t word() {
    if (position_ % 4 == 0) generate(position_ / 4);
    ++position_;
    const uint32_t result = a_;
    a_ = b_, b_ = c_, c_ = d_;
    return result;
  }

  PYG_PORTABLE void generate(uint64_t block) {
    a_ = block, b_ = block >> 32, c_ = stream_, d_ = stream_ >> 32;
    uint32_t key_low = key_, key_high = key_ >> 32;
    for (int round = 0; round < 10; ++round) {
      const uint64_t first = uint64_t{0xd2511f53} * a_, second = uint64_t{0xcd9e8d57} * c_;
      a_ = (second >> 32) ^ b_ ^ key_low, b_ = second;
      c_ = (first >> 32) ^ d_ ^ key_high, d_ = first;
      key_low += 0x9e3779b9, key_high += 0xbb67ae85;
    }
  }

  uint64_t key_ = 0, stream_ = 0, position_ = 0;
  uint32_t a_ = 0, b_ = 0, c_ = 0, d_ = 0;
};

}  // namespace pyg
