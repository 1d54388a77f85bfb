#include <algorithm>

#include "common/cuda/launch.h"
#include "common/integer.h"
#include "relational/edges.h"

namespace pyg::relational {

constexpr int kThreads = 256;

template <class C>
__global__ void __launch_bounds__(kThreads) describe_edges_kernel(const DescribeEdges<C> step) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i <= step.relations) step.start_relation(i);
  if (i >= step.edges) return;
  const int32_t pair = step.pair_of[i];
  int32_t relation = 0;
  for (int32_t left = step.relations; left > 1; left -= left / 2) {
    if (step.relation_ptr[relation + left / 2] <= pair) relation += left / 2;
  }
  step.describe(i, relation);
}

template <class C>
void describe_edges(const DescribeEdges<C>& step, Tensor like) {
  const int64_t threads = std::max<int64_t>(step.edges, step.relations + int64_t{1});
  Device(like.device())
      .launch(describe_edges_kernel<C>, ceil_div(threads, kThreads), kThreads, 0, step);
}

template void describe_edges(const DescribeEdges<float>&, Tensor);
template void describe_edges(const DescribeEdges<double>&, Tensor);

}  // namespace pyg::relational
