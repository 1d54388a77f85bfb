// out[e] = the row that entry e names in a matrix that comes in parts.
#include "attention/cuda/parts.cuh"

#include "common/cuda/launch.h"
#include "common/options.h"

namespace pyg::attention {
namespace {

constexpr int kThreads = 256;

// A thread fills one vector of the contiguous `out`.
template <class V>
__global__ void __launch_bounds__(kThreads)
    take_from_parts_kernel(const __grid_constant__ GatheredParts x, const int64_t entries,
                           const int vectors, Packed<V>* out) {
  const uint64_t i = uint64_t{blockIdx.x} * kThreads + threadIdx.x, entry = i / vectors;
  if (entry < entries) out[i] = *x.at<V>(x.row(entry), i % vectors * V::kSize);
}

void take_from_parts(const Options&, List<Tensor> parts, Tensor index, Tensor out) {
  const GatheredParts x(parts, index);
  const int bytes = std::min(x.vector_bytes, reduction::describe_rows(out).vector_bytes);
  with_vector_type(out.dtype(), bytes, [&](auto vector) {
    using V = decltype(vector);
    const int vectors = checked_size(out.size(1)) / V::kSize;
    Device(out.device())
        .launch(take_from_parts_kernel<V>, ceil_div(out.size(0) * vectors, kThreads), kThreads, 0,
                x, out.size(0), vectors, out.data<Packed<V>>());
  });
}

}  // namespace

PYG_EXPORT(take_from_parts, take_from_parts)

}  // namespace pyg::attention
