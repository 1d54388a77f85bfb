// Chooses the kernel for a problem, from its shapes alone.
#pragma once

#include <algorithm>
#include <vector>

#include "matmul/cuda/grouped_gemm.cuh"
#include "matmul/cuda/matmul_launch.cuh"
#include "matmul/cuda/outer_launch.cuh"
#include "matmul/cuda/tilings.cuh"

namespace pyg::matmul {

template <class Math>
constexpr bool kHasSm90Kernels = !kUsesFma<Math> && !std::is_same_v<Math, TripleTf32>;

// Narrow products are bound by memory, and there the SM80 kernels are as fast. The SM90 kernels pay
// from widths of 192, if the types fill their tiles and the work outweighs a dearer launch.
inline bool sm90_pays(const Segments& segments, double k, double m, const Context& context) {
  return context.use_sm90 && k * m >= 96 * (k + m) && segments.rows / segments.types >= 256 &&
         segments.rows * k * m >= 1 << 30;
}

template <class Math>
int64_t Products<Math>::segment_matmul(const MatmulProblem& problem, const Context& context) {
  const Segments& segments = problem.segments;
  const int k = problem.in_width, m = problem.out_width;
  if constexpr (kHasSm90Kernels<Math>) {
    if (sm90_pays(segments, k, m, context) && suits_tma(problem.x, 1, segments.rows) &&
        suits_tma(problem.weight, segments.types, 1) &&
        (!problem.bias.data || problem.bias.vector_bytes == 16)) {
      const bool fits_128_better = m <= 128 || (m > 256 && m <= 384);
      return fits_128_better ? launch_matmul<Sm90<Math, 128, 6>>(problem, context)
                             : launch_matmul<Sm90<Math, 256, 4>>(problem, context);
    }
  }
  if constexpr (kUsesFma<Math>) {
    return launch_matmul<Fma<Math>>(problem, context);
  } else {
    if (m <= 32) return launch_matmul<typename Tilings<Math>::Matmul32>(problem, context);
    if (m <= 64) return launch_matmul<typename Tilings<Math>::Matmul64>(problem, context);
    return launch_matmul<typename Tilings<Math>::Matmul128>(problem, context);
  }
}

template <class Math>
int64_t Products<Math>::segment_outer(const OuterProblem& problem, const Context& context) {
  const int k = problem.a_width, m = problem.b_width;
  const int64_t rows = problem.segments.rows;
  if constexpr (kHasSm90Kernels<Math>) {
    if (sm90_pays(problem.segments, k, m, context) && m > 128 && suits_tma(problem.a, 1, rows) &&
        suits_tma(problem.b, 1, rows)) {
      return launch_outer<typename Tilings<Math>::OuterSm90>({problem}, context);
    }
  }
  if constexpr (kUsesFma<Math>) {
    return launch_outer<Fma<Math>>({problem}, context);
  } else {
    using T = Tilings<Math>;
    if (k <= 32 && m <= 32) return launch_outer<typename T::Outer32x32>({problem}, context);
    if (k <= 64) return launch_outer<typename T::Outer64x64>({problem}, context);
    if (m <= 64 || std::max(k, m) <= 128)
      return launch_outer<typename T::Outer128x64>({problem}, context);
    return launch_outer<typename T::OuterLarge>({problem}, context);
  }
}

// A pair that keeps the device busy by itself is better off with the kernel for its own widths.
inline bool stands_alone(const Segments& segments, int k, int m) {
  return segments.rows * std::max(k, m) >= 1 << 23;
}

template <class Math>
int64_t Products<Math>::grouped_matmul(const std::vector<MatmulProblem>& problems,
                                       const Context& context) {
  int64_t workspace = 0;
  std::vector<MatmulProblem> group;
  for (const MatmulProblem& p : problems) {
    // CUTLASS cannot sum over nothing.
    if (p.in_width == 0 || stands_alone(p.segments, p.in_width, p.out_width)) {
      workspace = std::max(workspace, segment_matmul(p, context));
    } else if (context.launches) {
      group.push_back(p);
    }
  }
  // Its own 3xTF32 keeps no carries, so it would not hold our error bound in long sums.
  grouped_gemm<std::conditional_t<std::is_same_v<Math, TripleTf32>, Float32, Math>>(group,
                                                                                    context.device);
  return workspace;
}

template <class Math>
int64_t Products<Math>::grouped_outer(const std::vector<OuterProblem>& problems,
                                      const Context& context) {
  using Tiling = std::conditional_t<kUsesFma<Math>, Fma<Math>, typename Tilings<Math>::Outer128x64>;
  int64_t workspace = 0;
  std::vector<OuterProblem> group;
  for (const OuterProblem& p : problems) {
    if (stands_alone(p.segments, p.a_width, p.b_width)) {
      workspace = std::max(workspace, segment_outer(p, context));
    } else {
      group.push_back(p);
    }
  }
  return std::max(workspace, launch_outer<Tiling, 64>(group, context));
}

}  // namespace pyg::matmul
