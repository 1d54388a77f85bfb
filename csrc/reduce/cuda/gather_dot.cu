// out[e] = a[a_index[e]] · b[b_index[e]]: the gradient of the weights of gather_sum.
#include <algorithm>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "reduce/cuda/gathered.cuh"
#include "reduce/cuda/groups.cuh"
#include "reduce/gathers.h"

namespace pyg::reduction {
namespace {

constexpr int kThreads = 256;
// One cache line of a row at a time. Narrow groups need few shuffles and keep many loads in flight.
constexpr int kMaxLanes = 8;

struct DotProblem {
  Gathered a, b;
  void* out;
  int entries, width;
};

template <class V>
__global__ void __launch_bounds__(kThreads)
    gather_dot_kernel(const __grid_constant__ DotProblem problem, const Groups groups) {
  using T = typename V::Element;
  using C = Compute<T>;
  const auto& [a, b, out, entries, width] = problem;
  const int64_t entry = warp_index() * groups.count() + groups.mine();
  const unsigned read = min(entry, entries - int64_t{1});  // All lanes must reach the shuffles.
  const unsigned a_row = a.row(read), b_row = b.row(read);

  C sum = 0;
#pragma unroll 4
  for (int j = groups.my_lane() * V::kSize; j < width; j += groups.lanes() * V::kSize) {
    // Unpacked straight from global memory, they would be read byte by byte.
    const Packed<V> of_a = *a.at<V>(a_row, j), of_b = *b.at<V>(b_row, j);
    const V left = unpack<V>(of_a), right = unpack<V>(of_b);
#pragma unroll
    for (int i = 0; i < V::kSize; ++i) sum += C(left[i]) * C(right[i]);
  }
  sum = groups.add_within(sum);
  if (entry >= entries || groups.my_lane() > 0) return;
  static_cast<T*>(out)[entry] = T(b.divisor_ptr ? sum / b.divisor(b_row) : sum);
}

void gather_dot(Tensor a, Tensor a_index, Tensor b, Tensor b_index, Tensor divisor_ptr,
                Tensor out) {
  const DotProblem problem{Gathered::of(a, a_index, Tensor()),
                           Gathered::of(b, b_index, divisor_ptr), out.data(), int(out.size(0)),
                           checked_size(a.size(1))};
  const Device device(a.device());
  const int bytes = std::min(problem.a.matrix.vector_bytes, problem.b.matrix.vector_bytes);
  with_vector_type(a.dtype(), bytes, [&](auto vector) {
    using V = decltype(vector);
    const Groups groups = Groups::covering(problem.width / V::kSize, kMaxLanes);
    device.launch(gather_dot_kernel<V>, ceil_div(out.size(0) * groups.lanes(), kThreads), kThreads,
                  0, problem, groups);
  });
}

}  // namespace
}  // namespace pyg::reduction

void pyg::gather_dot(const Options&, Tensor a, Tensor a_index, Tensor b, Tensor b_index,
                     Tensor divisor_ptr, Tensor out) {
  reduction::gather_dot(a, a_index, b, b_index, divisor_ptr, out);
}

PYG_EXPORT(gather_dot, pyg::reduction::gather_dot)
