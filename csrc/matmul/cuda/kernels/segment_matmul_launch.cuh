#pragma once

#include <algorithm>

#include "matmul/cuda/kernels/pack_weights.cuh"
#include "matmul/cuda/kernels/segment_matmul.cuh"

namespace pyg::matmul {

// Shares the tiles out among the teams, of which the device can hold `capacity` blocks at once.
template <class Tiling>
MatmulPlan plan_matmul(const MatmulProblem& problem, int capacity) {
  const int slots = TileCursor<Tiling>::count_slots(problem.segments);
  const int column_tiles = ceil_div(problem.out_width, Tiling::kN);
  const int slices = std::max(ceil_div(problem.in_width, Tiling::kDepth), 1);
  const int resident_teams = std::clamp(capacity / column_tiles, 1, slots);
  const int fair_share = ceil_div(slots, resident_teams);

  // A block that has an SM to itself stays to the end, since nothing would hide the start of
  // the next.
  if (Tiling::Pipeline::kIsSm90)
    return {problem, slots, resident_teams, fair_share, column_tiles, slices};

  // Others take a short run of neighbouring tiles, which mostly share their weights, and leave.
  // SMs get unequal shares of the memory's bandwidth, and the faster then take more runs.
  constexpr int kRunBytes = 256 << 10;
  const int64_t tile_bytes = Tiling::kM * sizeof(typename Tiling::Element) *
                             (problem.in_width + std::min(problem.out_width, Tiling::kN));
  const int longest_run = std::clamp<int64_t>(kRunBytes / tile_bytes, 2, 8);
  const int run = ceil_div(fair_share, ceil_div(fair_share, longest_run));  // Whole waves.
  return {problem, slots, ceil_div(slots, run), run, column_tiles, slices};
}

template <class Tiling, Major kWeightMajor>
void launch_matmul_kernel(const MatmulProblem& problem, const Device& device) {
  using Block = MatmulBlock<Tiling, kWeightMajor>;
  constexpr auto kKernel = segment_matmul_kernel<Tiling, kWeightMajor>;
  constexpr int kThreads = Tiling::Pipeline::kThreads;
  constexpr int kSharedBytes = sizeof(typename Block::Storage);
  static_assert(kSharedBytes <= Tiling::Pipeline::kMaxSharedBytes);
  const MatmulPlan plan =
      plan_matmul<Tiling>(problem, device.capacity<kKernel>(kThreads, kSharedBytes));
  if (Tiling::Pipeline::kIsSm90) launch_assert_valid<Op::kMatmul>(problem.segments, device);
  device.launch(kKernel, int64_t{plan.teams} * plan.column_tiles, kThreads, kSharedBytes, plan,
                Block::map(problem));
  count_launch<Tiling>();
}

template <class Tiling>
void launch_matmul(const MatmulProblem& problem, const Context& context) {
  if constexpr (Tiling::Pipeline::kIsSm90 && std::is_same_v<typename Tiling::Element, float>) {
    constexpr int kParts = kWeightParts<Tiling>;
    const bool packs = kParts > 1 || !problem.weight_is_transposed;
    const Workspace packed(context.like, packs ? packed_weight_bytes(problem, kParts) : 0);
    launch_matmul_kernel<Tiling, Major::kDepth>(
        packs ? pack_weights<kParts>(problem, packed.data(), context.device) : problem,
        context.device);
  } else if (problem.weight_is_transposed) {
    launch_matmul_kernel<Tiling, Major::kDepth>(problem, context.device);
  } else {
    launch_matmul_kernel<Tiling, Major::kExtent>(problem, context.device);
  }
}

}  // namespace pyg::matmul
