#pragma once

#include <cstdint>

#include "sampler/cpu/buffer.h"
#include "sampler/cpu/key_table.h"

namespace pyg::sampler {

// Keys in the order of their first appearance. That order is why one thread adds them all.
class NodeSet {
 public:
  int64_t size() const { return keys_.size(); }
  const uint64_t* keys() const { return keys_.data(); }

  // Appends all `keys`, repeated or not. A repeated key is found at its first position.
  void add_seeds(const Buffer<uint64_t>& keys);

  // Appends the keys that are new, and replaces each by its position. All keys, old and new, are
  // among `possible` values: a dense graph yields far more edges than there are nodes to find.
  void add(Buffer<uint64_t>& keys, uint64_t possible = UINT64_MAX);

  // From each key to its position, until more are added.
  KeyTable positions() { return table_for(0); }

 private:
  KeyTable table_for(uint64_t distinct);

  Buffer<uint64_t> keys_;
  Buffer<KeyTable::Slot> slots_;
};

}  // namespace pyg::sampler
