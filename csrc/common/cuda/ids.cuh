// Ids or offsets as a caller gave them, and their check on the device.
#pragma once

#include "common/cuda/assert.cuh"
#include "common/cuda/label.h"
#include "common/tensor.h"

namespace pyg {

// A contiguous vector of int32 or int64, whose entries must lie in [0, count), maybe sorted.
struct Ids {
  Label label;
  const void* data;
  int64_t length, count;
  bool is_int64, is_sorted;

  Ids(const Label& label, Tensor ids, int64_t count, bool is_sorted)
      : label(label),
        data(ids.data()),
        length(ids.size(0)),
        count(count),
        is_int64(ids.dtype() == DType::kInt64),
        is_sorted(is_sorted) {}

  // The grid reads them together, calls `body(i, id)` for each, and asserts that all are good.
  template <class Body>
  __device__ void check_each(Body body) const {
    const int64_t bad = is_int64 ? find_bad<int64_t>(body) : find_bad<int32_t>(body);
    if (bad < 0) return;
    const Label local = label;
    fail_on_device(local.text, "a bad index; PYG_LIB_DEBUG=1 raises instead",
                   is_sorted ? "%s must be non-decreasing in [0, %lld), but entry %lld is %lld\n"
                             : "%s must lie in [0, %lld), but entry %lld is %lld\n",
                   count, bad, is_int64 ? at<int64_t>(bad) : at<int32_t>(bad));
  }

  static constexpr int kLoadsInFlight = 4;

 private:
  template <class Id>
  __device__ int64_t at(int64_t i) const {
    return __ldg(static_cast<const Id*>(data) + i);
  }

  template <class Id, class Body>
  __device__ int64_t find_bad(Body body) const {
    const int64_t step = int64_t{kLoadsInFlight} * blockDim.x;
    int64_t bad = -1;
    for (int64_t first = blockIdx.x * step + threadIdx.x; first < length;
         first += gridDim.x * step) {
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        const int64_t i = min(first + k * blockDim.x, length - 1), id = at<Id>(i);
        const int64_t lowest = is_sorted && i > 0 ? max(at<Id>(i - 1), int64_t{0}) : 0;
        if (id < lowest || id >= count) bad = i;
        body(i, id);
      }
    }
    return bad;
  }
};

}  // namespace pyg
