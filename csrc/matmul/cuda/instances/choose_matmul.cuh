// Chooses the kernel for segment_matmul.
#pragma once

#include "matmul/cuda/heuristics.h"
#include "matmul/cuda/instances/tilings.cuh"
#include "matmul/cuda/kernels/narrow_matmul.cuh"
#include "matmul/cuda/kernels/segment_matmul_launch.cuh"

namespace pyg::matmul {

template <class Math>
void matmul_on_sm90(const MatmulProblem& problem, const Context& context) {
  using T = Tilings<Math>;
  const auto launch = [&](auto tiling) { launch_matmul<decltype(tiling)>(problem, context); };
  if constexpr (kIsTriple<Math>) {
    if (problem.in_width > kLongestPlainSum) return launch(Long<typename T::Sm90Matmul128>{});
    if (prefers_64<Math>(problem.out_width)) return launch(typename T::Sm90Matmul64{});
  } else {
    const int columns = sm90_columns(problem.out_width);
    if (columns == 256) return launch(typename T::Sm90Matmul256{});
    if (columns == 192) return launch(typename T::Sm90Matmul192{});
  }
  launch(typename T::Sm90Matmul128{});
}

template <class Math>
void matmul_of_spans(const MatmulProblem& problem, const Device& device) {
  using T = Tilings<Math>;
  const int m = problem.out_width;
  if (m <= 32) return launch_narrow_matmul<typename T::Narrow32>(problem, device);
  if (m <= 64) return launch_narrow_matmul<typename T::Narrow64>(problem, device);
  if (m <= 96) return launch_narrow_matmul<typename T::Narrow96>(problem, device);
  launch_narrow_matmul<typename T::Narrow128>(problem, device);
}

template <class Math>
void matmul_on_sm80(const MatmulProblem& problem, const Context& context) {
  using T = Tilings<Math>;
  const auto launch = [&](auto tiling) { launch_matmul<decltype(tiling)>(problem, context); };
  if constexpr (kIsTriple<Math>) {
    if (problem.in_width > kLongestPlainSum) return launch(Long<typename T::Matmul64>{});
  }
  if (problem.out_width <= 32) return launch(typename T::Matmul32{});
  if (prefers_64<Math>(problem.out_width)) return launch(typename T::Matmul64{});
  as_it_fits<typename T::Matmul128>(context, launch);
}

// The product for `count` of its columns.
template <class Element>
MatmulProblem columns_of(MatmulProblem p, int first, int count) {
  const auto skip = [](Matrix& matrix, int64_t elements) {
    if (matrix.data) matrix.data = static_cast<Element*>(matrix.data) + elements;
  };
  skip(p.weight, first * int64_t{p.weight_is_transposed ? p.weight.row_stride : 1});
  skip(p.bias, first);
  skip(p.out, first);
  p.out_width = count;
  return p;
}

template <class Math>
void choose_matmul(const MatmulProblem& p, const Context& context) {
  using Element = typename Math::Element;
  const int k = p.in_width, m = p.out_width;
  const bool copies = needs_copies(p.x, p.x_index);
  if (takes_sm90(context, sm90_pays<Math>(p.segments, k, m, copies, /*has_weights=*/true)) &&
      sm90_can_load<Math>(p.x, p.x_index, p.segments.rows, k)) {
    // The workspace may be 64 MiB larger than the weights. Split ones are twice as large, so many
    // of them take their columns in turns.
    const int64_t room = sizeof(Element) * p.segments.types * k * m + (64 << 20);
    const int columns = packing_bytes<Math>(p) <= room ? m : std::max(m / 256, 1) * 128;
    if (packing_bytes<Math>(columns_of<Element>(p, 0, columns)) <= room) {
      for (int first = 0; first < m; first += columns) {
        matmul_on_sm90<Math>(columns_of<Element>(p, first, std::min(columns, m - first)), context);
      }
      return;
    }
  }
  if (narrow_matmul_can_run(p) && spans_pay<Math>(p.segments, p.x, p.out)) {
    return matmul_of_spans<Math>(p, context.device);
  }
  matmul_on_sm80<Math>(p, context);
}

}  // namespace pyg::matmul
