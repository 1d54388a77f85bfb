// The table of `CPUHashMap`. It lives in an int64 tensor that has two entries for each slot.
#include <cstdint>
#include <cstring>

#include "common/cpu/pages.h"
#include "common/export.h"
#include "sampler/cpu/key_table.h"
#include "sampler/indices.h"

namespace pyg::sampler {
namespace {

using Slot = KeyTable::Slot;

KeyTable table_in(Tensor slots) { return KeyTable(slots.data<Slot>(), slots.size(0) / 2); }

// Returns the position of a key that came before, or -1.
int64_t build_table(Indices keys, Tensor slots) {
  cpu::prefer_huge_pages(slots);
  std::memset(slots.data(), 0, slots.size(0) * sizeof(int64_t));
  int64_t repeat = -1;
  table_in(slots).look_up(keys, 0, keys.size(), [&](int64_t i, uint64_t key, Slot& slot) {
    if (!slot.is_free()) repeat = i;
    slot = {key, i + 1};
  });
  return repeat;
}

void search_table(Tensor slots, Indices queries, Tensor out, int threads) {
  cpu::prefer_huge_pages(out);
  table_in(slots).find(queries, out.data<int64_t>(), threads);
}

}  // namespace

PYG_EXPORT(build_table, build_table)
PYG_EXPORT(search_table, search_table)

}  // namespace pyg::sampler
