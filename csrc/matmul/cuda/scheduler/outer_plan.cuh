// How segment_outer splits its sums. All slots are cut into equal chunks, one for each team of
// blocks. A type within one chunk is stored directly. A type that crosses a boundary leaves a
// partial sum in each of its chunks, and a second kernel adds those in a fixed order.
#pragma once

#include "matmul/cuda/scheduler/slots.cuh"

namespace pyg::matmul {

struct OuterPlan {
  OuterProblem problem;
  int slots, chunk_slots, chunks;
  int row_tiles, column_tiles, tiles;
  int blocks_per_boundary;  // In the second kernel.
  // Two matrices of accumulators for each boundary. Their last row holds the column sums.
  Matrix partials;
  void* subtotals;

  // The partial sum of the type that leaves `chunk`, and of the one that enters it.
  __device__ static int leaving(int chunk) { return 2 * chunk; }
  __device__ static int entering(int chunk) { return 2 * chunk - 1; }
};

// A slot is one slice of rows. A type's spare slots stand for the time that storing it takes, so
// chunks take equally long whether they hold a part of one type or a hundred types.
template <class Tiling, int kM = Tiling::kM, int kN = Tiling::kN, int kDepth = Tiling::kDepth>
struct SliceCursor : SlotCursor<kDepth, ceil_div((kM * kN), (kM + kN) * kDepth)> {
  // An empty type has one slice, of zeros.
  __device__ int end_slot() const {
    const uint64_t rows = max(this->end - this->begin, int64_t{1});
    return this->first_slot() + ceil_div(rows, kDepth);
  }
};

// Several plans in one launch, passed by value so that a CUDA graph can capture it.
template <int kCapacity>
struct OuterBatch {
  int count = 0;
  int64_t first_block[kCapacity + 1] = {};
  OuterPlan plans[kCapacity];

  int64_t blocks() const { return first_block[count]; }

  void add(const OuterPlan& plan, int64_t blocks) {
    if (blocks == 0) return;
    plans[count] = plan;
    first_block[count + 1] = first_block[count] + blocks;
    ++count;
  }

  // The plan that this block works on.
  __device__ int find() const {
    int low = 0;
#pragma unroll
    for (int step = kCapacity / 2; step > 0; step /= 2) {
      if (low + step < count && first_block[low + step] <= blockIdx.x) low += step;
    }
    return low;
  }
};

}  // namespace pyg::matmul
