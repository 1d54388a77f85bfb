#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "common/tensor.h"

namespace pyg::cpu {

// For fresh memory that is about to be filled. malloc often maps a large block anew, and faulting
// it in 4 KB at a time can cost more than computing it.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] uintptr_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;

  const uintptr_t lead = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(static_cast<char*>(data) + lead, (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

// The same for a contiguous tensor.
inline void prefer_huge_pages(Tensor tensor) {
  uintptr_t bytes = tensor.element_size();
  for (int axis = 0; axis < tensor.rank(); ++axis) bytes *= tensor.size(axis);
  prefer_huge_pages(tensor.data(), bytes);
}

}  // namespace pyg::cpu
