// Narrows the ids of pairs or triples to int32. A bad one becomes 0, and is noted in the record.
#include <array>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"

namespace pyg::triples {
namespace {

constexpr int kThreads = 256;

// A vector of int32 or int64 with any stride, whose entries must lie in [0, count).
struct Side {
  const void* data;
  int64_t stride;
  uint64_t count;
  bool is_int64;

  static Side of(Tensor ids, int64_t row, int64_t count) {
    if (!ids) return {};
    return {ids.data<char>() + row * ids.stride(0) * ids.element_size(), ids.stride(ids.rank() - 1),
            uint64_t(count), ids.dtype() == DType::kInt64};
  }

  __device__ uint64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(data)[i * stride]
                    : static_cast<const int32_t*>(data)[i * stride];
  }
};

using Sides = std::array<Side, 3>;

__global__ void __launch_bounds__(kThreads)
    narrow_ids_kernel(const Sides sides, const int64_t edges, int32_t* out, int32_t* has_bad_id) {
  const unsigned edge = blockIdx.x * kThreads + threadIdx.x;
  if (edge >= edges) return;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (!sides[i].data) break;
    const uint64_t id = sides[i][edge];
    out[i * edges + edge] = id < sides[i].count ? id : 0;
    if (id >= sides[i].count) *has_bad_id = 1;
  }
}

void narrow_ids(Tensor edge_index, Tensor edge_type, int64_t sources, int64_t destinations,
                int64_t relations, Tensor out, Tensor record) {
  const Device device(out.device());
  check_cuda(cudaMemsetAsync(record.data(), 0, sizeof(int32_t) * record.size(0), device.stream()));
  if (out.size(1) == 0) return;
  const Sides sides{Side::of(edge_index, 0, sources), Side::of(edge_index, 1, destinations),
                    Side::of(edge_type, 0, relations)};
  device.launch(narrow_ids_kernel, ceil_div(out.size(1), kThreads), kThreads, 0, sides, out.size(1),
                out.data<int32_t>(), record.data<int32_t>());
}

}  // namespace

PYG_EXPORT(narrow_ids, narrow_ids)

}  // namespace pyg::triples
