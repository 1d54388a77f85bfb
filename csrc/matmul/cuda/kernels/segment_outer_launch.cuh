#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "matmul/cuda/kernels/add_partials.cuh"
#include "matmul/cuda/kernels/segment_outer.cuh"

namespace pyg::matmul {

// Chooses the chunks from the shapes alone, so that all plans together fill the device once. That
// bounds the workspace by three tiles of accumulators for each block.
template <class Tiling, bool kSymmetric>
std::vector<OuterPlan> plan_outer(const std::vector<OuterProblem>& problems, int capacity) {
  // A shorter chunk would spend more time on its partial sums than on its rows.
  constexpr int kFewestSlots = 4;
  std::vector<OuterPlan> plans;
  plans.reserve(problems.size());
  double work = 0;
  for (const OuterProblem& problem : problems) {
    OuterPlan& plan = plans.emplace_back();
    plan.problem = problem;
    plan.slots = SliceCursor<Tiling>::count_slots(problem.segments);
    plan.row_tiles = std::max(ceil_div(problem.a_width, Tiling::kM), 1);  // Maybe for sums alone.
    plan.column_tiles = ceil_div(problem.b_width, Tiling::kN);
    if constexpr (kSymmetric) {
      plan.tiles = Triangle<Tiling>::count_tiles(problem.a_width);
    } else {
      plan.tiles = checked_size(int64_t{plan.row_tiles} * plan.column_tiles);
    }
    work += 1.0 * plan.slots * plan.tiles;
  }
  for (OuterPlan& plan : plans) {
    const int fair_share = std::max(1.0, 1.0 * plan.slots * capacity / work);
    plan.chunk_slots = std::max(ceil_div(plan.slots, fair_share), kFewestSlots);
    plan.chunks = ceil_div(plan.slots, plan.chunk_slots);
    const unsigned row_stride = round_up(plan.problem.b_width, kReduceVector);
    plan.partials = {nullptr, (plan.problem.a_width + int64_t{1}) * row_stride, row_stride, 16};
    plan.blocks_per_boundary =
        ceil_div(plan.partials.type_stride, 4 * kReduceThreads * kReduceVector);
  }
  return plans;
}

// Launches kCapacity problems at a time.
template <class Tiling, int kCapacity = 1, bool kSymmetric = false>
void launch_outer(const std::vector<OuterProblem>& problems, const Context& context) {
  using Accumulator = typename Tiling::Accumulator;
  using Block = OuterBlock<Tiling, kCapacity, kSymmetric>;
  constexpr auto kKernel = segment_outer_kernel<Tiling, kCapacity, kSymmetric>;
  constexpr int kThreads = Tiling::Pipeline::kThreads;
  constexpr int kSharedBytes = sizeof(typename Block::Storage);
  static_assert(kSharedBytes <= Tiling::Pipeline::kMaxSharedBytes);
  const Device& device = context.device;
  std::vector<OuterPlan> plans =
      plan_outer<Tiling, kSymmetric>(problems, device.capacity<kKernel>(kThreads, kSharedBytes));

  const auto partials_of = [](const OuterPlan& plan) {
    return 2 * (plan.chunks - 1) * plan.partials.type_stride;
  };
  const auto subtotals_of = [](const OuterPlan& plan) {
    const int64_t slices =
        std::min<int64_t>(plan.chunk_slots, ceil_div(plan.problem.segments.rows, Tiling::kDepth));
    return Subtotals<Tiling>::count_for(slices) * plan.chunks * plan.tiles;
  };
  int64_t accumulators = 0;
  for (const OuterPlan& plan : plans) accumulators += partials_of(plan) + subtotals_of(plan);
  const Workspace workspace(context.like, accumulators * sizeof(Accumulator));
  Accumulator* next = workspace.data<Accumulator>();
  for (OuterPlan& plan : plans) {
    plan.partials.data = std::exchange(next, next + partials_of(plan));
    plan.subtotals = std::exchange(next, next + subtotals_of(plan));
  }

  for (size_t first = 0; first < plans.size(); first += kCapacity) {
    OuterBatch<kCapacity> products, additions;
    for (size_t i = first; i < std::min(first + kCapacity, plans.size()); ++i) {
      const OuterPlan& plan = plans[i];
      products.add(plan, int64_t{plan.chunks} * plan.tiles);
      additions.add(plan, (plan.chunks - 1) * plan.blocks_per_boundary);
    }
    const OuterProblem& problem = plans[first].problem;
    device.launch(kKernel, products.blocks(), kThreads, kSharedBytes, products,
                  Block::map(problem));
    count_launch<Tiling>();
    if (additions.count > 0) {
      device.launch(add_partials_kernel<Tiling, kCapacity, kSymmetric>, additions.blocks(),
                    kReduceThreads, 0, additions);
    } else {
      launch_assert_valid<kOuterOp<kSymmetric>>(problem.segments, device);
    }
  }
}

}  // namespace pyg::matmul
