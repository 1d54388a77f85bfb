// out[e] = the sum over k of a[a_ids[e], k] * b[b_ids[e], k] * c[c_ids[e], k]. `c` may be absent.
#include <algorithm>

#include "common/cuda/launch.h"
#include "common/options.h"
#include "reduce/cuda/gathered.cuh"
#include "reduce/cuda/groups.cuh"

namespace pyg::triples {
namespace {

using namespace reduction;

constexpr int kThreads = 256;
constexpr int kMaxLanes = 8;  // One cache line of each row at a time.

struct Problem {
  Gathered a, b, c;
  void* out;
  int edges, width;
};

// Unpacked where it lies, a vector would be read byte by byte.
template <class V>
__device__ __forceinline__ V load(const Gathered& x, unsigned row, int column) {
  const Packed<V> packed = *x.at<V>(row, column);
  return unpack<V>(packed);
}

template <class V, bool kHasThird>
__global__ void __launch_bounds__(kThreads)
    dots_kernel(const __grid_constant__ Problem problem, const Groups groups) {
  using C = Compute<typename V::Element>;
  const auto& [a, b, c, out, edges, width] = problem;
  const int64_t edge = warp_index() * groups.count() + groups.mine();
  const unsigned read = min(edge, edges - int64_t{1});  // All lanes must reach the shuffles.
  const unsigned a_row = a.row(read), b_row = b.row(read), c_row = c.row(read);

  C sum = 0;
#pragma unroll 4
  for (int j = groups.my_lane() * V::kSize; j < width; j += groups.lanes() * V::kSize) {
    const V left = load<V>(a, a_row, j), right = load<V>(b, b_row, j);
    const V third = kHasThird ? load<V>(c, c_row, j) : V{};
#pragma unroll
    for (int i = 0; i < V::kSize; ++i) {
      sum += (kHasThird ? C(left[i]) * C(third[i]) : C(left[i])) * C(right[i]);
    }
  }
  sum = groups.add_within(sum);
  if (edge < edges && groups.my_lane() == 0) static_cast<C*>(out)[edge] = sum;
}

void dots(const Options&, Tensor a, Tensor a_ids, Tensor b, Tensor b_ids, Tensor c, Tensor c_ids,
          Tensor out) {
  const Gathered left = Gathered::of(a, a_ids, Tensor()), right = Gathered::of(b, b_ids, Tensor());
  const Gathered third = c ? Gathered::of(c, c_ids, Tensor()) : left;
  const Problem problem{left, right, third, out.data(), int(out.size(0)), checked_size(a.size(1))};
  const int bytes =
      std::min({left.matrix.vector_bytes, right.matrix.vector_bytes, third.matrix.vector_bytes});
  with_vector_type(a.dtype(), bytes, [&](auto vector) {
    using V = decltype(vector);
    const Groups groups = Groups::covering(problem.width / V::kSize, kMaxLanes);
    Device(a.device())
        .launch(c ? dots_kernel<V, true> : dots_kernel<V, false>,
                ceil_div(out.size(0) * groups.lanes(), kThreads), kThreads, 0, problem, groups);
  });
}

}  // namespace

PYG_EXPORT(triple_dots, dots)

}  // namespace pyg::triples
