// Chooses the kernel for a problem, from its shapes alone.
#pragma once

#include <algorithm>
#include <vector>

#include "matmul/cuda/heuristics.h"
#include "matmul/cuda/instances/tilings.cuh"
#include "matmul/cuda/kernels/batched_syrk.cuh"
#include "matmul/cuda/kernels/grouped_gemm.cuh"
#include "matmul/cuda/kernels/segment_matmul_launch.cuh"
#include "matmul/cuda/kernels/segment_outer_launch.cuh"

namespace pyg::matmul {

template <class Math>
void Products<Math>::segment_matmul(const MatmulProblem& problem, const Context& context) {
  const Segments& segments = problem.segments;
  const int k = problem.in_width, m = problem.out_width;
  if constexpr (kUsesFma<Math>) {
    return launch_matmul<Fma<Math>>(problem, context);
  } else {
    if (takes_sm90(context, sm90_pays<Math>(segments, k, m)) && sm90_can_run<Math>(problem, k) &&
        suits_tma(problem.x, 1, segments.rows)) {
      if constexpr (kIsTriple<Math>) {
        // The workspace may be 64 MiB larger than the weights.
        if (packed_weight_bytes(problem, 2) <= (64 << 20) + int64_t{4} * segments.types * k * m) {
          return prefers_64<Math>(m) ? launch_matmul<TripleSm90<64, 6>>(problem, context)
                                     : launch_matmul<TripleSm90<128, 4>>(problem, context);
        }
      } else if (suits_tma(problem.weight, segments.types, 1)) {
        const bool prefers_128 = m <= 384 && (m - 1) % 256 < 128;
        return prefers_128 ? launch_matmul<Sm90<Math, 128, 6>>(problem, context)
                           : launch_matmul<Sm90<Math, 256, 4>>(problem, context);
      }
    }
    using T = Tilings<Math>;
    if (m <= 32) return launch_matmul<typename T::Matmul32>(problem, context);
    if (prefers_64<Math>(m)) return launch_matmul<typename T::Matmul64>(problem, context);
    return launch_matmul<typename T::Matmul128>(problem, context);
  }
}

template <class Math>
void Products<Math>::segment_outer(const OuterProblem& problem, const Context& context) {
  const int k = problem.a_width, m = problem.b_width;
  const int64_t rows = problem.segments.rows;
  if constexpr (kUsesFma<Math>) {
    return launch_outer<Fma<Math>>({problem}, context);
  } else {
    using T = Tilings<Math>;
    const bool fills_tile =
        !prefers_64<Math>(k) && !prefers_64<Math>(m) && 2 * m > T::OuterSm90::kN;
    if (takes_sm90(context, fills_tile && sm90_pays<Math>(problem.segments, k, m)) &&
        sm90_can_run<Math>(problem, k) && suits_tma(problem.a, 1, rows) &&
        suits_tma(problem.b, 1, rows)) {
      return launch_outer<typename T::OuterSm90>({problem}, context);
    }
    if (k <= 32 && m <= 32) return launch_outer<typename T::Outer32x32>({problem}, context);
    if (prefers_64<Math>(k)) return launch_outer<typename T::Outer64x64>({problem}, context);
    // A small result takes the smaller tile, which leaves fewer partial sums.
    const bool is_large = m > 64 && std::max(k, m) > 128;
    return is_large ? launch_outer<typename T::OuterLarge>({problem}, context)
                    : launch_outer<typename T::Outer128x64>({problem}, context);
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
    const bool pays = !prefers_64<Math>(width) && sm90_pays<Math>(problem.segments, width, width);
    if (takes_sm90(context, pays) && sm90_can_run<Math>(problem, width) &&
        suits_tma(problem.a, 1, problem.segments.rows)) {
      return launch(typename T::OuterSm90{});
    }
    if (width <= 32) return launch(typename T::Outer32x32{});
    return width <= 64 ? launch(typename T::Outer64x64{}) : launch(typename T::SquareLarge{});
  }
}

template <class Math>
void Products<Math>::batched_syrk(const SyrkProblem& problem, const Context& context) {
  if constexpr (kUsesFma<Math>) {
    return launch_syrk<Fma<Math>>(problem, context);
  } else {
    using T = Tilings<Math>;
    if constexpr (sizeof(typename Math::Element) == 2) {
      if (takes_sm90(context, problem.width > 128) && problem.depth > 0 &&
          suits_tma(problem.a, problem.matrices, 1) &&
          (!problem.c.data || suits_tma(problem.c, problem.matrices, 1))) {
        return launch_syrk<typename T::OuterSm90>(problem, context);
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
  using Tiling = std::conditional_t<kUsesFma<Math>, Fma<Math>, typename Tilings<Math>::Outer128x64>;
  std::vector<OuterProblem> group;
  for (const OuterProblem& p : problems) {
    if (stands_alone(p.segments, p.a_width, p.b_width)) {
      segment_outer(p, context);
    } else {
      group.push_back(p);
    }
  }
  launch_outer<Tiling, 64>(group, context);
}

}  // namespace pyg::matmul
