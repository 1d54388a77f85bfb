#include <algorithm>
#include <cstdint>

#include "common/export.h"

namespace pyg::cpu {
namespace {

template <class Id>
bool find_offsets(const Id* ids, int32_t rows, int64_t count, int32_t* ptr) {
  std::fill_n(ptr, count + 1, 0);
  // The last row of each id leaves its end. That needs no branch which could be mispredicted.
  int64_t before = 0;
  for (int32_t row = 0; row < rows; ++row) {
    const int64_t id = ids[row];
    if (id < before || id >= count) return false;
    ptr[id + 1] = row + 1;
    before = id;
  }
  for (int64_t id = 0; id < count; ++id) ptr[id + 1] = std::max(ptr[id + 1], ptr[id]);
  return true;
}

// Lists in `ptr` where each id's rows start. Returns whether the ids rise within its range.
bool offsets_of(Tensor ids, Tensor ptr) {
  const auto find = [&](const auto* data) {
    return find_offsets(data, ids.size(0), ptr.size(0) - 1, ptr.data<int32_t>());
  };
  return ids.dtype() == DType::kInt64 ? find(ids.data<int64_t>()) : find(ids.data<int32_t>());
}

}  // namespace

PYG_EXPORT(offsets_of, offsets_of)

}  // namespace pyg::cpu
