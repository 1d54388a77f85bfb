// The entry points for one arithmetic. Each chooses its kernel from shapes and alignments alone.
#pragma once

#include <algorithm>
#include <vector>

#include "matmul/cuda/instances/choose_matmul.cuh"
#include "matmul/cuda/instances/choose_outer.cuh"
#include "matmul/cuda/kernels/batched_syrk.cuh"
#include "matmul/cuda/kernels/grouped_gemm.cuh"

namespace pyg::matmul {

template <class Math>
void Products<Math>::segment_matmul(const MatmulProblem& problem, const Context& context) {
  if constexpr (kUsesFma<Math>) {
    launch_matmul<Fma<Math>>(problem, context);
  } else {
    choose_matmul<Math>(problem, context);
  }
}

template <class Math>
void Products<Math>::segment_outer(const OuterProblem& problem, const Context& context) {
  if constexpr (kUsesFma<Math>) {
    launch_outer<Fma<Math>>({problem}, context);
  } else {
    choose_outer<Math>(problem, context);
  }
}

template <class Math>
void Products<Math>::segment_syrk(const OuterProblem& problem, const Context& context) {
  const auto launch = [&](auto tiling) {
    return launch_outer<decltype(tiling), 1, true>({problem}, context);
  };
  if constexpr (kUsesFma<Math>) {
    return launch(Fma<Math>{});
  } else {
    using T = Tilings<Math>;
    const int width = problem.a_width;
    const bool fills_tile = !prefers_64<Math>(width) && 4 * width >= 3 * T::Sm90Square::kN;
    const bool pays = fills_tile && sm90_pays<Math>(problem.segments, width, width,
                                                    /*copies=*/false, /*has_weights=*/false);
    if (takes_sm90(context, pays) && width > 0 && problem.segments.rows > 0 &&
        suits_tma(problem.a, 1, problem.segments.rows)) {
      return launch(typename T::Sm90Square{});
    }
    if (width <= 32) return launch(typename T::Outer32x32{});
    if (width <= 64) return launch(typename T::Outer64x64{});
    as_it_fits<typename T::SquareLarge>(context, launch);
  }
}

template <class Math>
void Products<Math>::batched_syrk(const SyrkProblem& problem, const Context& context) {
  if constexpr (kUsesFma<Math>) {
    return launch_syrk<Fma<Math>>(problem, context);
  } else if constexpr (kIsTriple<Math>) {
    return launch_syrk<Long<typename Tilings<Math>::Outer64x64>>(problem, context);
  } else {
    using T = Tilings<Math>;
    if constexpr (sizeof(typename Math::Element) == 2) {
      if (takes_sm90(context, problem.width > 128) && problem.depth > 0 &&
          suits_tma(problem.a, problem.matrices, 1) &&
          (!problem.c.data || suits_tma(problem.c, problem.matrices, 1))) {
        return launch_syrk<typename T::Sm90Square>(problem, context);
      }
      if (problem.width > 64) return launch_syrk<typename T::SquareLarge>(problem, context);
    }
    return launch_syrk<typename T::Outer64x64>(problem, context);
  }
}

template <class Math>
void Products<Math>::grouped(const std::vector<MatmulProblem>& problems, const Context& context) {
  std::vector<MatmulProblem> group;
  for (const MatmulProblem& p : problems) {
    // CUTLASS cannot sum over nothing.
    if (p.in_width == 0 || stands_alone(p.segments, p.in_width, p.out_width)) {
      segment_matmul(p, context);
    } else {
      group.push_back(p);
    }
  }
  // Small pairs wait for the host, so in fp32 tensor cores would gain them little.
  grouped_gemm<std::conditional_t<kIsTriple<Math>, Float32, Math>>(group, context.device);
}

template <class Math>
void Products<Math>::grouped(const std::vector<OuterProblem>& problems, const Context& context) {
  std::vector<OuterProblem> group;
  for (const OuterProblem& p : problems) {
    if (stands_alone(p.segments, p.a_width, p.b_width)) {
      segment_outer(p, context);
    } else {
      group.push_back(p);
    }
  }
  const auto launch = [&](auto tiling) { launch_outer<decltype(tiling), 64>(group, context); };
  if constexpr (kUsesFma<Math>) {
    launch(Fma<Math>{});
  } else {
    as_it_fits<typename Tilings<Math>::Outer128x64>(context, launch);
  }
}

}  // namespace pyg::matmul
