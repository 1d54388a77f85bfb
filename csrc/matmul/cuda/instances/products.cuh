// Chooses the kernel for a problem, from its shapes alone.
#pragma once

#include <algorithm>
#include <vector>

#include "matmul/cuda/instances/tilings.cuh"
#include "matmul/cuda/kernels/batched_syrk.cuh"
#include "matmul/cuda/kernels/grouped_gemm.cuh"
#include "matmul/cuda/kernels/segment_matmul_launch.cuh"
#include "matmul/cuda/kernels/segment_outer_launch.cuh"

namespace pyg::matmul {

inline bool takes_sm90(const Context& context, bool pays) {
  return context.family == Family::kSm90 || (context.family == Family::kFastest && pays);
}

// Plain TF32 leaves its rounding to TMA, which gathered rows do not pass. TMA maps no empty matrix.
template <class Math, class Problem>
bool sm90_can_run(const Problem& problem, int k) {
  return !(std::is_same_v<Math, Tf32> && problem.gathers()) && problem.segments.rows > 0 && k > 0;
}

// Where memory is the limit, the SM80 kernels are as fast as the SM90 ones. Those pay if the
// product is wide, its types fill their tiles, and the work outweighs a dearer launch.
template <class Math>
bool sm90_pays(const Segments& segments, int k, int m) {
  const int64_t type_rows = segments.rows / segments.types;
  const double width = 2.0 * k * m / std::max(k + m, 1);  // Of a square product that is as dense.
  // 3xTF32 is bound by arithmetic much sooner, but has to repay the splitting of its weights.
  const bool suits =
      kIsTriple<Math> ? width >= 64 && type_rows >= 1024 : width >= 192 && type_rows >= 256;
  return suits && 1.0 * segments.rows * k * m >= 1 << 30;
}

// Whether tiles of 64 serve a width better than tiles of 128. Only 3xTF32 minds half an empty tile.
template <class Math>
bool prefers_64(int width) {
  return width <= 64 || (kIsTriple<Math> && width <= 320 && (width - 1) % 128 < 64);
}

template <class Math>
int64_t Products<Math>::segment_matmul(const MatmulProblem& problem, const Context& context) {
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
int64_t Products<Math>::segment_outer(const OuterProblem& problem, const Context& context) {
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
int64_t Products<Math>::segment_syrk(const OuterProblem& problem, const Context& context) {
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
int64_t Products<Math>::batched_syrk(const SyrkProblem& problem, const Context& context) {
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

// A pair that keeps the device busy by itself is better off with the kernel for its own widths.
inline bool stands_alone(const Segments& segments, int k, int m) {
  return segments.rows * std::max(k, m) >= 1 << 23;
}

template <class Math>
int64_t Products<Math>::grouped(const std::vector<MatmulProblem>& problems,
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
  // Small pairs wait for the host, so in fp32 tensor cores would gain them little.
  grouped_gemm<std::conditional_t<kIsTriple<Math>, Float32, Math>>(group, context.device);
  return workspace;
}

template <class Math>
int64_t Products<Math>::grouped(const std::vector<OuterProblem>& problems, const Context& context) {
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
