#include "sort/counting_sort.h"

#include <algorithm>
#include <cstdint>

#include "common/export.h"

namespace pyg::cpu {
namespace {

template <class Key>
void sort_rows(const Key* keys, int32_t rows, int64_t num_keys, int32_t* ptr, int32_t* order) {
  std::fill_n(ptr, num_keys + 1, 0);
  for (int32_t row = 0; row < rows; ++row) {
    if (uint64_t(keys[row]) >= uint64_t(num_keys)) throw BadIndex("pyg_lib: a key is out of range");
    ++ptr[keys[row]];
  }
  // Each entry first marks where its key ends, and moves back to the start as rows are placed.
  for (int64_t key = 0; key < num_keys; ++key) ptr[key + 1] += ptr[key];
  for (int32_t row = rows; row-- > 0;) order[--ptr[keys[row]]] = row;
}

}  // namespace
}  // namespace pyg::cpu

void pyg::counting_sort(Tensor keys, Tensor ptr, Tensor order) {
  const auto sort = [&](const auto* data) {
    cpu::sort_rows(data, keys.size(0), ptr.size(0) - 1, ptr.data<int32_t>(), order.data<int32_t>());
  };
  keys.dtype() == DType::kInt64 ? sort(keys.data<int64_t>()) : sort(keys.data<int32_t>());
}

PYG_EXPORT(counting_sort, pyg::counting_sort)
