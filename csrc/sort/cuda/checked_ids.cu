// Narrows ids to int32, and trips a device assertion at a bad one.
#include "common/cuda/ids.cuh"
#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"

namespace pyg::sort {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    checked_ids_kernel(const __grid_constant__ Ids ids, int32_t* out) {
  ids.check_each([&](int64_t i, int64_t id) { out[i] = id; });
}

void checked_ids(Label label, Tensor ids, int64_t count, bool is_sorted, Tensor out) {
  const int64_t blocks = ceil_div(ids.size(0), kThreads * Ids::kLoadsInFlight);
  Device(ids.device())
      .launch(checked_ids_kernel, blocks, kThreads, 0, Ids(label, ids, count, is_sorted),
              out.data<int32_t>());
}

}  // namespace
}  // namespace pyg::sort

PYG_EXPORT(checked_ids, pyg::sort::checked_ids)
