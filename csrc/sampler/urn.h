// Uniform draws among a node's edges, as both devices make them.
#pragma once

#include <cstdint>

#include "common/portable.h"
#include "common/random.h"

namespace pyg::sampler {

struct Stream {
  uint64_t key, number;
};

// The number of the stream from which a relation draws for the sampled node at `position`.
constexpr uint64_t stream_of(uint64_t relation, uint64_t position) {
  return (relation << 40) + position;
}

// Numbered draws from [0, values). Each can be made on its own, by a thread of its own.
class Urn {
 public:
  PYG_PORTABLE static Urn for_independent(Stream stream, int64_t edges) {
    return {stream, edges, false};
  }

  // Pólya's urn, where each drawn ball goes back with a copy, makes all multisets equally likely.
  // So k draws, once sorted and each raised by its rank, are a uniform k-subset of [0, edges).
  PYG_PORTABLE static Urn for_subset(Stream stream, int64_t edges, int64_t k) {
    return {stream, edges - k + 1, true};
  }

  PYG_PORTABLE int64_t values() const { return values_; }

  // A copy leads to an earlier draw: fewer than ln(number) + 1 times, on average.
  PYG_PORTABLE int64_t draw(int64_t number) const {
    for (;;) {
      Random random = generator(number);
      int64_t ball = 0;
      for (int64_t i = number - number % kGroup; i <= number; ++i) ball = random.below(balls(i));
      if (ball < values_) return ball;
      number = ball - values_;
    }
  }

  // The same as `draw` of each number below `count`.
  PYG_PORTABLE void draw_first(int64_t count, int64_t* out) const {
    Random random;
    for (int64_t i = 0; i < count; ++i) {
      if (i % kGroup == 0) random = generator(i);
      const int64_t ball = out[i] = random.below(balls(i));
      out[i] = out[ball < values_ ? i : ball - values_];
    }
  }

 private:
  // Philox makes this many words at once, so as many draws share a generator.
  static constexpr int kGroup = 4;

  PYG_PORTABLE Urn(Stream stream, int64_t values, bool adds_copies)
      : stream_(stream), values_(values), adds_copies_(adds_copies) {}

  PYG_PORTABLE int64_t balls(int64_t number) const { return values_ + adds_copies_ * number; }

  PYG_PORTABLE Random generator(uint64_t number) const {
    constexpr uint64_t kKeysApart = 0xd1342543de82ef95;
    return {stream_.key + number / kGroup * kKeysApart, stream_.number};
  }

  Stream stream_;
  int64_t values_;
  bool adds_copies_;
};

}  // namespace pyg::sampler
