// Narrows ids to int32, and trips a device assertion at a bad one.
#include "common/cuda/assert.cuh"
#include "common/cuda/label.h"
#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"

namespace pyg::sort {
namespace {

constexpr int kThreads = 256, kIdsPerThread = 4;

template <class Id>
__global__ void __launch_bounds__(kThreads)
    checked_ids_kernel(const __grid_constant__ Label label, const Id* ids, int64_t length,
                       int64_t count, bool rising, int32_t* out) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kIdsPerThread + threadIdx.x;
  int64_t bad = -1;
#pragma unroll
  for (int round = 0; round < kIdsPerThread; ++round) {
    const int64_t i = min(first + round * kThreads, length - 1), id = __ldg(ids + i);
    const int64_t lowest = rising && i > 0 ? max(int64_t{__ldg(ids + i - 1)}, int64_t{0}) : 0;
    if (id < lowest || id >= count) bad = i;
    out[i] = id;
  }
  if (bad < 0) return;
  const Label local = label;
  fail_on_device(local.text, "a bad index; PYG_LIB_DEBUG=1 raises instead",
                 rising ? "%s must rise within [0, %lld), but entry %lld is %lld\n"
                        : "%s must lie in [0, %lld), but entry %lld is %lld\n",
                 count, bad, ids[bad]);
}

void checked_ids(Label label, Tensor ids, int64_t count, bool rising, Tensor out) {
  const auto launch = [&](const auto* data) {
    using Id = std::decay_t<decltype(*data)>;
    Device(ids.device())
        .launch(checked_ids_kernel<Id>, ceil_div(ids.size(0), kThreads * kIdsPerThread), kThreads,
                0, label, data, ids.size(0), count, rising, out.data<int32_t>());
  };
  ids.dtype() == DType::kInt64 ? launch(ids.data<int64_t>()) : launch(ids.data<int32_t>());
}

}  // namespace
}  // namespace pyg::sort

PYG_EXPORT(checked_ids, pyg::sort::checked_ids)
