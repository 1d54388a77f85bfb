// Chooses the kernel for segment_outer.
#pragma once

#include <algorithm>

#include "matmul/cuda/heuristics.h"
#include "matmul/cuda/instances/tilings.cuh"
#include "matmul/cuda/kernels/segment_outer_launch.cuh"

namespace pyg::matmul {

template <class Math>
void choose_outer(const OuterProblem& p, const Context& context) {
  using T = Tilings<Math>;
  const int k = p.a_width, m = p.b_width;
  const auto launch = [&](auto tiling) { launch_outer<decltype(tiling)>({p}, context); };

  const bool copies = needs_copies(p.a, p.a_index) || needs_copies(p.b, p.b_index);
  const bool fills_tile = k > 64 && (kIsTriple<Math> || m > 64);
  if (takes_sm90(context,
                 fills_tile && sm90_pays<Math>(p.segments, k, m, copies, /*has_weights=*/false)) &&
      sm90_can_load<Math>(p.a, p.a_index, p.segments.rows, k) &&
      sm90_can_load<Math>(p.b, p.b_index, p.segments.rows, m)) {
    if constexpr (kIsTriple<Math>) {
      if (m <= 64) return launch(typename T::Sm90Outer64{});
    } else {
      if (sm90_columns(m) == 256) return launch(typename T::Sm90Outer256{});
      if (sm90_columns(m) == 192) return launch(typename T::Sm90Outer192{});
    }
    return launch(typename T::Sm90Outer128{});
  }

  if (std::max(k, m) <= 128 && is_span(p.a, p.a_index, k) && is_span(p.b, p.b_index, m) &&
      spans_pay<Math>(p.segments, p.a, p.b) && !fills_outer_tiles(p)) {
    if (k <= 32 && m <= 32) return launch(typename T::Spans32x32{});
    if (k <= 64 && m <= 64) return launch(typename T::Spans64x64{});
    if constexpr (kIsTriple<Math>) {  // Larger ones were no faster than tiles.
      if (k <= 80 && m <= 64) return launch(typename T::Spans80x64{});
    } else {
      if (k <= 64) return launch(typename T::Spans64x128{});
      return m <= 64 ? launch(typename T::Spans128x64{}) : launch(typename T::Spans128x128{});
    }
  }

  if (k <= 32 && m <= 32) return launch(typename T::Outer32x32{});
  if (prefers_64<Math>(k)) return launch(typename T::Outer64x64{});
  // A small result takes the smaller tile, which leaves fewer partial sums.
  if (m > 64 && std::max(k, m) > 128) return as_it_fits<typename T::OuterLarge>(context, launch);
  as_it_fits<typename T::Outer128x64>(context, launch);
}

}  // namespace pyg::matmul
