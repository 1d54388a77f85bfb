// Finds work on the device, with no table and no pass over the types.
//
// Work is numbered in slots of kRows rows. Type t starts at slot ptr[t] / kRows + kSpare * t, which
// leaves it room for its ragged last slot and can be searched for like `ptr` itself. The number
// of slots follows from the shapes alone; a few stay idle.
#pragma once

#include "common/cuda/warp.cuh"
#include "common/integer.h"
#include "matmul/cuda/scheduler/offsets.cuh"

namespace pyg::matmul {

// The type that owns a slot. A whole warp moves it, and only forwards.
template <int kRows, int kSpare>
class SlotCursor {
 public:
  static int count_slots(const Segments& segments) {
    const int64_t slots = segments.rows / kRows + int64_t{kSpare} * segments.types;
    // Half the range, so that schedulers may overshoot.
    check(slots <= INT32_MAX / 2, "pyg_lib: ", segments.rows, " rows of ", segments.types,
          " types are more than one call can take");
    return slots;
  }

  int type = -1;
  int64_t begin = 0, end = 0;  // The type's rows.

  __device__ int first_slot() const { return slot_of(type, begin); }

  __device__ void seek(const Segments& segments, int slot) {
    const int next_first = slot_of(type + 1, end);
    if (slot < next_first || type + 1 == segments.types) return;
    move_to(segments, slot == next_first ? type + 1 : search(segments, slot, type + 1));
  }

  __device__ void move_to(const Segments& segments, int new_type) {
    type = new_type;
    begin = clamped_offset(segments, type);
    end = clamped_offset(segments, type + 1);
  }

 private:
  __device__ static int slot_of(int type, int64_t offset) {
    return static_cast<uint64_t>(offset) / kRows + kSpare * type;
  }

  // Blocks run before a bad `ptr` is reported, and must stay in bounds until then.
  __device__ static int64_t clamped_offset(const Segments& segments, int index) {
    return min(static_cast<uint64_t>(read_offset(segments, index)),
               static_cast<uint64_t>(segments.rows));
  }

  // The last type from `low` on that starts at or before `slot`.
  __device__ static int search(const Segments& segments, int slot, int low) {
    return last_that_holds(low, segments.types, [&](int type) {
      return slot_of(type, clamped_offset(segments, type)) <= slot;
    });
  }
};

}  // namespace pyg::matmul
