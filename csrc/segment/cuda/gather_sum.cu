#include <algorithm>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "segment/cuda/sum_kernels.cuh"

namespace pyg::segment {
namespace {

// Returns 0, or the bytes of workspace that it needs in order to launch anything.
int64_t gather_sum(Tensor workspace, Tensor x, Tensor ptr, Tensor index, Tensor weights,
                   bool is_mean, Tensor divisor_ptr, Tensor out) {
  if (out.size(0) == 0 || out.size(1) == 0) return 0;
  const SumProblem problem{ptr.data<int32_t>(),
                           int(out.size(0)),
                           int(index.size(0)),
                           checked_size(out.size(1)),
                           Gathered::of(x, index, divisor_ptr),
                           weights.data(),
                           is_mean,
                           describe_matrix(out, kNoAxis, 0, 1)};
  const int bytes = std::min(problem.x.matrix.vector_bytes, problem.out.vector_bytes);
  return with_vector_type(x.dtype(), bytes, [&](auto vector) -> int64_t {
    using V = decltype(vector);
    SumPlan plan = plan_sum(problem, V::kSize);
    const int64_t partial_bytes =
        sizeof(Compute<typename V::Element>) * 2 * plan.chunks * problem.width;
    if (!workspace) return partial_bytes + sizeof(int32_t) * plan.chunks;
    plan.partials.data = workspace.data();
    plan.entering = reinterpret_cast<int32_t*>(workspace.data<char>() + partial_bytes);

    const Device device(x.device());
    const int64_t blocks = ceil_div(int64_t{32} * plan.chunks * plan.column_tiles, kSumThreads);
    device.launch(gather_sum_kernel<V>, blocks, kSumThreads, 0, plan);
    if (plan.chunks > 1) device.launch(add_cut_sums_kernel<V>, blocks, kSumThreads, 0, plan);
    return 0;
  });
}

}  // namespace
}  // namespace pyg::segment

PYG_EXPORT(gather_sum, pyg::segment::gather_sum)
