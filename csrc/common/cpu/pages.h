#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "common/tensor.h"

namespace pyg::cpu {

// For a fresh, contiguous tensor that is about to be filled. malloc often maps a large one anew,
// and faulting it in 4 KB at a time can cost more than computing it.
inline void prefer_huge_pages([[maybe_unused]] Tensor tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  uintptr_t bytes = tensor.element_size();
  for (int axis = 0; axis < tensor.rank(); ++axis) bytes *= tensor.size(axis);
  if (bytes < 2 * kHugePage) return;

  const uintptr_t lead = -reinterpret_cast<uintptr_t>(tensor.data()) % kHugePage;
  madvise(tensor.data<char>() + lead, (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace pyg::cpu
