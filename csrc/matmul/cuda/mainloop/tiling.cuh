#pragma once

#include "common/cuda/warp.cuh"
#include "matmul/cuda/mainloop/math.cuh"

namespace pyg::matmul {

// How a block is built. It computes kM x kN results with kWarpsM x kWarpsN warps. Its pipeline
// brings slices kDepth deep into a ring of kStages; its engine multiplies them.
// Registers are capped so that an SM can hold kBlocks such blocks.
template <class Math_, template <class> class Pipeline_,
          template <class, class, class> class Engine_, int kM_, int kN_, int kDepth_, int kWarpsM,
          int kWarpsN, int kStages_, int kBlocks_>
struct Tiling {
  using Math = Math_;
  using Element = typename Math::Element;
  using Accumulator = typename Math::Accumulator;
  using Pipeline = Pipeline_<Tiling>;
  template <class A, class B>
  using Engine = Engine_<Tiling, A, B>;
  template <class Other>
  using With =
      Tiling<Other, Pipeline_, Engine_, kM_, kN_, kDepth_, kWarpsM, kWarpsN, kStages_, kBlocks_>;

  static constexpr int kM = kM_, kN = kN_, kDepth = kDepth_;
  static constexpr int kStages = kStages_, kBlocks = kBlocks_;
  static constexpr int kWarps = kWarpsM * kWarpsN, kThreads = 32 * kWarps;
  static constexpr int kWarpM = kM / kWarpsM, kWarpN = kN / kWarpsN;
  // What `store_results` may use: 16 lines for each warp.
  static constexpr int kScratchBytes = kWarps * 16 * 128;

  // A warp's results as 16 x 8 blocks, in the tensor cores' order: of each block, lane 4r + c
  // holds the columns 2c and 2c + 1 of row r, then those of row r + 8.
  using Results = Accumulator[kWarpM / 16][kWarpN / 8][4];

  __device__ static int warp_row() { return threadIdx.x / 32 / kWarpsN * kWarpM; }
  __device__ static int warp_column() { return threadIdx.x / 32 % kWarpsN * kWarpN; }
};

template <int kStages>
__device__ __forceinline__ int next_stage(int stage) {
  return stage + 1 == kStages ? 0 : stage + 1;
}

// Calls `body(i, j, e)` for every index of a `Results`, unrolled.
template <class Tiling, class Body>
__device__ __forceinline__ void for_each_result(Body body) {
#pragma unroll
  for (int i = 0; i < Tiling::kWarpM / 16; ++i) {
#pragma unroll
    for (int j = 0; j < Tiling::kWarpN / 8; ++j) {
#pragma unroll
      for (int e = 0; e < 4; ++e) body(i, j, e);
    }
  }
}

// A warp's running sums: the state of every engine.
template <class Tiling>
struct Accumulators {
  static constexpr int kSpareSlices = 0;  // Of B's size, that the engine needs in shared memory.

  static constexpr bool kCarries = std::is_same_v<typename Tiling::Math, LongTripleTf32>;

  typename Tiling::Results results;
  // Tensor cores truncate as they accumulate, which would cost a sum fp32's accuracy. So 3xTF32
  // adds one slice at a time to these, and then settles. Others spend no register on them.
  typename Tiling::Results terms = {};

  // Starts each result from `initial(j, e)`.
  template <class Initial>
  __device__ void reset(Initial initial) {
    for_each_result<Tiling>([&](int i, int j, int e) {
      results[i][j][e] = initial(j, e);
      if (kCarries) terms[i][j][e] = 0;
    });
  }

  __device__ void clear() {
    reset([](int, int) { return 0; });
  }

  __device__ void settle(int i, int j, int e) {
    if (kCarries) return add_and_carry(results[i][j][e], terms[i][j][e]);
    results[i][j][e] += terms[i][j][e];
    terms[i][j][e] = 0;
  }

  __device__ void settle() {
    for_each_result<Tiling>([&](int i, int j, int e) { settle(i, j, e); });
  }
};

}  // namespace pyg::matmul
