#include "sampler/cpu/node_set.h"

#include <algorithm>
#include <cstring>

namespace pyg::sampler {

using Slot = KeyTable::Slot;

void NodeSet::add_seeds(const Buffer<uint64_t>& keys) {
  table_for(size() + keys.size())
      .look_up(keys, 0, keys.size(), [&](int64_t, uint64_t key, Slot& slot) {
        keys_.push_back(key);
        if (slot.is_free()) slot = {key, size()};
      });
}

void NodeSet::add(Buffer<uint64_t>& keys, uint64_t possible) {
  const uint64_t incoming = std::min<uint64_t>(keys.size(), possible);
  const KeyTable table = table_for(std::min(size() + incoming, possible));
  int64_t count = size();
  keys_.resize(count + incoming + 1);
  table.look_up(keys, 0, keys.size(), [&](int64_t i, uint64_t key, Slot& slot) {
    // Whether a key is new cannot be predicted, so there is no branch on it.
    const bool is_new = slot.is_free();
    keys_[count] = key;
    count += is_new;
    slot = {key, slot.successor + is_new * count};
    keys[i] = slot.position();
  });
  keys_.resize(count);
}

// The table, grown so that `distinct` keys fill at most half of it.
KeyTable NodeSet::table_for(uint64_t distinct) {
  if (slots_.size() <= 2 * distinct) {
    Buffer<Slot> larger(std::max(2 * distinct + 1, 2 * slots_.size()));
    std::memset(larger.data(), 0, larger.size() * sizeof(Slot));
    const KeyTable table(larger.data(), larger.size());
    for (const Slot& slot : slots_) {
      if (!slot.is_free()) table[slot.key] = slot;
    }
    slots_.swap(larger);
  }
  return KeyTable(slots_.data(), slots_.size());
}

}  // namespace pyg::sampler
