#pragma once

#include <cstdint>

#include "common/integer.h"

namespace pyg {

__device__ __forceinline__ unsigned lane() { return threadIdx.x % 32; }

// Among all warps of the grid.
__device__ __forceinline__ int64_t warp_index() {
  return int64_t{blockIdx.x} * (blockDim.x / 32) + threadIdx.x / 32;
}

// The last i below `high` for which `holds(i)`, given that it holds for `low`, which is not asked,
// and never again once it has failed. A whole warp finds it in log32(high - low) steps.
template <class Index, class Predicate>
__device__ __forceinline__ Index last_that_holds(Index low, Index high, Predicate holds) {
  while (high - low > 1) {
    const Index stride = ceil_div(high - low, 32);
    const Index probe = low + (lane() + 1) * stride;
    low += __popc(__ballot_sync(~0u, probe < high && holds(probe))) * stride;
    high = min(high, low + stride);
  }
  return low;
}

}  // namespace pyg
