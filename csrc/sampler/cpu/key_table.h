#pragma once

#include <cstdint>

#include "sampler/cpu/blocks.h"

namespace pyg::sampler {

// Maps 64-bit keys to positions, by linear probing in zeroed slots that the caller owns. There must
// be more slots than keys.
class KeyTable {
 public:
  struct Slot {
    uint64_t key;
    int64_t successor;  // The position plus one, so that any key is allowed and 0 means free.

    bool is_free() const { return successor == 0; }
    int64_t position() const { return successor - 1; }
  };

  KeyTable(Slot* slots, int64_t capacity) : slots_(slots), capacity_(capacity) {}

  // The slot that holds `key`, or else the free one where it belongs, whose position is -1.
  Slot& operator[](uint64_t key) const {
    Slot* slot = home(key);
    while (!slot->is_free() && slot->key != key) {
      if (++slot == slots_ + capacity_) slot = slots_;
    }
    return *slot;
  }

  // Calls `visit(i, key, slot)` for `keys[i]` from `first` up to `last`, fetching slots ahead.
  template <class Keys, class Visit>
  void look_up(const Keys& keys, int64_t first, int64_t last, Visit visit) const {
    constexpr int64_t kAhead = 24;
    for (int64_t i = first - kAhead; i < last; ++i) {
      if (i + kAhead < last) __builtin_prefetch(home(keys[i + kAhead]));
      if (i < first) continue;
      const uint64_t key = keys[i];
      visit(i, key, (*this)[key]);
    }
  }

  // Writes the position of each key, or -1, to `out`, which may be `keys` itself.
  template <class Keys, class Position>
  void find(const Keys& keys, Position* out, int threads) const {
    // Long blocks, since the first slots of each are not fetched ahead.
    for_blocks<1024>(keys.size(), threads, [&](int64_t first, int64_t last) {
      look_up(keys, first, last, [&](int64_t i, uint64_t, Slot slot) { out[i] = slot.position(); });
    });
  }

 private:
  // Two rounds, since one multiplication would crowd the keys of some strides together. Homes keep
  // their order at any capacity, so a table moves into a larger one from front to back.
  Slot* home(uint64_t key) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    key *= kGoldenRatio;
    key = (key ^ key >> 32) * kGoldenRatio;
    return slots_ + static_cast<uint64_t>(static_cast<__uint128_t>(key) * capacity_ >> 64);
  }

  Slot* slots_;
  uint64_t capacity_;
};

}  // namespace pyg::sampler
