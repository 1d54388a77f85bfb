// out[e] = x[s] for each entry e of segment s, divided by its length for the gradient of a mean.
#include "common/export.h"
#include "reduce/cuda/batch.cuh"

namespace pyg::reduction {
namespace {

template <class V>
__global__ void __launch_bounds__(kThreads)
    spread_kernel(const __grid_constant__ Plan plan, const Matrix x, const bool is_mean,
                  const Matrix out) {
  using T = typename V::Element;
  const Chunk chunk(plan);
  if (!chunk.exists()) return;
  chunk.for_each_piece([&](const Piece& piece, Cut, Groups) {
    if (piece.begin >= piece.end) return;
    V row = *reinterpret_cast<const V*>(x.at<T>(0, piece.segment, chunk.column));
#pragma unroll
    for (int i = 0; is_mean && i < V::kSize; ++i) row[i] = T(Compute<T>(row[i]) / piece.length);
    for (unsigned entry = piece.begin; entry < piece.end; entry += piece.stride) {
      *reinterpret_cast<V*>(out.at<T>(0, entry, chunk.column)) = row;
    }
  });
  chunk.clear_uncovered<V>(out);
}

void spread(Tensor x, Tensor ptr, bool is_mean, Tensor out) {
  if (out.size(0) == 0 || out.size(1) == 0) return;
  with_common_vector(x, out, [&](auto vector) {
    using V = decltype(vector);
    Plan(ptr, out.size(0), out.size(1), V::kSize)
        .launch(Device(out.device()), spread_kernel<V>, describe_rows(x), is_mean,
                describe_rows(out));
  });
}

}  // namespace
}  // namespace pyg::reduction

PYG_EXPORT(spread, pyg::reduction::spread)
