#include <cub/device/device_scan.cuh>

#include "common/cuda/launch.h"
#include "common/integer.h"
#include "graph/planner.h"

namespace pyg::graph {
namespace {

constexpr int kThreads = 256;

template <class Step>
__global__ void __launch_bounds__(kThreads) for_each_kernel(const int64_t count, const Step step) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) step(i);
}

class Launches {
 public:
  explicit Launches(Tensor like) : like_(like), device_(like.device()) {}

  template <class Step>
  void for_each(int64_t count, Step step) const {
    device_.launch(for_each_kernel<Step>, ceil_div(count, kThreads), kThreads, 0, count, step);
  }

  void add_up(int32_t* values, int32_t count) const {
    if (count == 0) return;
    size_t bytes = 0;
    const auto scan = [&](void* scratch) {
      check_cuda(
          cub::DeviceScan::InclusiveSum(scratch, bytes, values, values, count, device_.stream()));
    };
    scan(nullptr);
    scan(Workspace(like_, bytes).data());
  }

 private:
  Tensor like_;
  Device device_;
};

}  // namespace

PYG_EXPORT(group_by_destination, group_by_destination<Launches>)
PYG_EXPORT(group_by_pair, group_by_pair<Launches>)
PYG_EXPORT(list_pairs, list_pairs<Launches>)
PYG_EXPORT(move_rows, move_rows<Launches>)

}  // namespace pyg::graph
