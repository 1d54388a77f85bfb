#pragma once

#include "matmul/cuda/kernels/pack_weights.cuh"
#include "matmul/cuda/kernels/segment_matmul.cuh"

namespace pyg::matmul {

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

// The workspace of the SM90 kernels: none unless they need `pack_weights` first.
template <class Math, class Element = typename Math::Element>
int64_t packing_bytes(const MatmulProblem& problem) {
  const bool packs = kIsTriple<Math> || (sizeof(Element) == 4 && !problem.weight_is_transposed) ||
                     !suits_tma(problem.weight, problem.segments.types, 1);
  return packs ? sizeof(Element) * problem.segments.types * problem.out_width *
                     packed_row_length(problem, kIsTriple<Math> ? 2 : 1)
               : 0;
}

template <class Tiling>
void launch_matmul(const MatmulProblem& problem, const Context& context) {
  using Element = typename Tiling::Element;
  constexpr bool kIsSm90 = Tiling::Pipeline::kIsSm90;
  if constexpr (kIsSm90) {
    if (const int64_t bytes = packing_bytes<typename Tiling::Math>(problem)) {
      const Workspace packed(context.like, bytes);
      return launch_matmul_kernel<Tiling, Major::kDepth>(
          pack_weights<Element, kWeightParts<Tiling>>(problem, packed.data(), context.device),
          context.device);
    }
  }
  if constexpr (!kIsSm90 || sizeof(Element) == 2) {
    if (!problem.weight_is_transposed) {
      return launch_matmul_kernel<Tiling, Major::kExtent>(problem, context.device);
    }
  }
  launch_matmul_kernel<Tiling, Major::kDepth>(problem, context.device);
}

}  // namespace pyg::matmul
