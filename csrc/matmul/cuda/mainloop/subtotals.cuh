// Tensor cores truncate as they accumulate, so a sum of 400,000 positive terms would fall short by
// more than a float16 is rounded. A long sum therefore pauses now and then, adds its accumulators
// to subtotals in the workspace, and goes on from zero. Before its last slice it takes them back.
// 3xTF32 pauses too, though its additions round, and goes on from what the subtotals have lost.
#pragma once

#include <cutlass/array.h>

#include "matmul/cuda/mainloop/shared_tile.cuh"
#include "matmul/cuda/mainloop/tiling.cuh"

namespace pyg::matmul {

enum class Pause : uint8_t { kNone, kFirst, kLater, kLast };

// Each thread has a copy of its results, which no other thread reads.
template <class Tiling>
class Subtotals {
  using Results = typename Tiling::Results;
  using Four = cutlass::AlignedArray<typename Tiling::Accumulator, 4, 16>;
  static constexpr bool kCarries = kIsTriple<typename Tiling::Math>;
  // Between two pauses.
  static constexpr int kSlices = (kCarries ? kLongestPlainSum : 32768) / Tiling::kDepth;

 public:
  // The accumulators that a block needs for sums of up to this many slices.
  static int64_t count_for(int64_t slices) {
    return slices > kSlices ? Tiling::kM * Tiling::kN : 0;
  }

  // What follows when a sum has `done` some slices, and has some `left`.
  __device__ static Pause pause_after(unsigned done, int left) {
    if (done < kSlices) return Pause::kNone;
    if (left == 1) return done > kSlices ? Pause::kLast : Pause::kNone;
    return done % kSlices ? Pause::kNone : done == kSlices ? Pause::kFirst : Pause::kLater;
  }

  __device__ Subtotals(void* all, unsigned block)
      : mine_(static_cast<Four*>(all) + uint64_t{block} * (Tiling::kM * Tiling::kN / 4) +
              fresh_thread_index()) {}

  // Adding in registers would take a second set of them, since those of `wgmma` cannot move.
  __device__ void add(Results& results, Pause pause) const {
    for_each_four([&](int i, int j, Four& stored) {
      Four sums = pause == Pause::kFirst ? Four{} : stored;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if constexpr (kCarries) {
          add_and_carry(sums[e], results[i][j][e]);
        } else {
          sums[e] += results[i][j][e];
        }
      }
      stored = sums;
    });
    __syncwarp();  // Or the compiler would keep the sums for `load`.
  }

  __device__ void load(Results& results) const {
    for_each_four([&](int i, int j, const Four stored) {
#pragma unroll
      for (int e = 0; e < 4; ++e) results[i][j][e] = stored[e];
    });
  }

 private:
  template <class Body>
  __device__ void for_each_four(Body body) const {
    for_each_result<Tiling>([&](int i, int j, int e) {
      if (e == 0) body(i, j, mine_[(i * (Tiling::kWarpN / 8) + j) * Tiling::kThreads]);
    });
  }

  Four* const mine_;
};

}  // namespace pyg::matmul
