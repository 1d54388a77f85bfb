// Narrows the ids of pairs or triples to int32. A bad one becomes 0, and is noted in the record.
#include <array>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"
#include "common/strided_ids.h"

namespace pyg::triples {
namespace {

constexpr int kThreads = 256;

struct Side {
  StridedIds ids;
  int64_t count;  // They must lie in [0, count).
};

using Sides = std::array<Side, 3>;

__global__ void __launch_bounds__(kThreads)
    narrow_ids_kernel(const Sides sides, const int64_t edges, int32_t* out, int32_t* has_bad_id) {
  const unsigned edge = blockIdx.x * kThreads + threadIdx.x;
  if (edge >= edges) return;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (!sides[i].ids.data) break;
    const uint64_t id = sides[i].ids[edge], count = sides[i].count;
    out[i * edges + edge] = id < count ? id : 0;
    if (id >= count) *has_bad_id = 1;
  }
}

void narrow_ids(Tensor edge_index, Tensor edge_type, int64_t sources, int64_t destinations,
                int64_t relations, Tensor out, Tensor record) {
  const Device device(out.device());
  check_cuda(cudaMemsetAsync(record.data(), 0, sizeof(int32_t) * record.size(0), device.stream()));
  if (out.size(1) == 0) return;
  const Sides sides{Side{{edge_index, 0}, sources}, Side{{edge_index, 1}, destinations},
                    Side{StridedIds(edge_type), relations}};
  device.launch(narrow_ids_kernel, ceil_div(out.size(1), kThreads), kThreads, 0, sides, out.size(1),
                out.data<int32_t>(), record.data<int32_t>());
}

}  // namespace

PYG_EXPORT(narrow_ids, narrow_ids)

}  // namespace pyg::triples
