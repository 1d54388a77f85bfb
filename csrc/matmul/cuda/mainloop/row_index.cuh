// Rows that an index names. A warp keeps the names in its lanes, one each, and passes them round by
// shuffles.
#pragma once

#include "common/integer.h"
#include "matmul/cuda/mainloop/tiling.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

// Every pipeline gathers with this many warps. Each takes one band of a tile's rows.
constexpr int kGatherWarps = 4;

// The rows to load into tiles of kRows. It reads the index a tile ahead, so no load waits for it.
template <int kRows>
class GatheredRows {
  static constexpr int kBand = kRows / kGatherWarps;
  static_assert(kBand <= 32);

 public:
  // In lane i, the source of row i of this warp's band, for the tile that starts at `first`.
  __device__ unsigned get(const RowIndex& index, const Segments& segments, unsigned first) {
    if (first != first_) expect(index, segments, first);
    return min(row_, index.last_row);
  }

  __device__ void expect(const RowIndex& index, const Segments& segments, unsigned first) {
    first_ = first;
    row_ = first + threadIdx.x / 32 % kGatherWarps * kBand + lane() % kBand;
    if (index.rows && row_ < unsigned(segments.rows)) row_ = __ldg(index.rows + row_);
  }

 private:
  unsigned first_ = ~0u, row_ = 0;
};

// Where `store_results` puts row `top + row` of a warp's results. `top` is a constant.
template <class Tiling>
struct ConsecutiveRows {
  __device__ unsigned operator()(int top, unsigned row) const {
    return Tiling::warp_row() + top + row;
  }
};

// The same through `index`, for a tile of `rows` rows that starts at `first`.
template <class Tiling>
class ScatteredRows {
 public:
  __device__ ScatteredRows(const RowIndex& index, int64_t first, int rows) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int row = min(int(Tiling::warp_row() + 32 * i + lane()), rows - 1);
      rows_[i] = min(unsigned(__ldg(index.rows + first + row)), index.last_row);
    }
  }

  __device__ unsigned operator()(int top, unsigned row) const {
    return __shfl_sync(~0u, rows_[top / 32], top % 32 + row);
  }

 private:
  static constexpr int kPerLane = ceil_div(Tiling::kWarpM, 32);
  unsigned rows_[kPerLane];
};

}  // namespace pyg::matmul
