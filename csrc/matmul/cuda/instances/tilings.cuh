// Every kernel shape in the library. The files beside it choose among them.
#pragma once

#include "matmul/cuda/mainloop/engine_sm80.cuh"
#include "matmul/cuda/mainloop/engine_sm90.cuh"
#include "matmul/cuda/mainloop/engine_span.cuh"
#include "matmul/cuda/mainloop/pipeline_sm90.cuh"
#include "matmul/cuda/mainloop/pipeline_span.cuh"

namespace pyg::matmul {

// The depth of a slice whose rows are 128 bytes long.
template <class Math>
constexpr int kLine = 128 / sizeof(typename Math::Element);

// Four warps on `mma.sync`. Several such blocks share an SM, so that one stores while another
// multiplies.
template <class Math, int kM, int kN, int kDepth, int kWarpsM, int kStages, int kBlocks>
using Sm80 =
    Tiling<Math, CopyPipeline, MmaEngine, kM, kN, kDepth, kWarpsM, 4 / kWarpsM, kStages, kBlocks>;

// A tiling of 96 KB in half of that, for GPUs on which it would have an SM to itself.
template <class T, bool kIsLong = (T::kStages > 3)>
using Lean = Sm80<typename T::Math, T::kM, T::kN, kIsLong ? T::kDepth : T::kDepth / 2,
                  T::kM / T::kWarpM, kIsLong ? T::kStages / 2 : T::kStages, T::kBlocks>;

// Calls `launch` with that or with the tiling itself.
template <class T, class Launch>
void as_it_fits(const Context& context, Launch launch) {
  if constexpr (T::kBlocks == 2) {
    if (context.is_lean) return launch(Lean<T>{});
  }
  launch(T{});
}

// A tiling of 3xTF32, for sums of any length that cannot pause.
template <class T>
using Long = typename T::template With<LongTripleTf32>;

// For spans. Each warp has all columns.
template <class Math, int kM, int kN, int kDepth, int kWarps, int kStages, int kBlocks>
using Span = Tiling<Math, SpanPipeline, SpanEngine, kM, kN, kDepth, kWarps, 1, kStages, kBlocks>;

// One block has an SM to itself.
template <class Math, template <class, class, class> class Engine, int kN, int kStages>
using Sm90 = Tiling<Math, TmaPipeline, Engine, 128, kN, kLine<Math>, 8, 1, kStages, 1>;

// Without tensor cores, one shape serves all widths.
template <class Math>
using Fma = Tiling<Math, CopyPipeline, FmaEngine, 64, 512 / sizeof(typename Math::Element),
                   kLine<Math>, 2, 2, 3, 2>;

// The names give the width of the result: for `Outer`, its rows and columns.
// clang-format off
template <class Math>
struct Tilings {  //                 rows  cols depth warps stages blocks
  using Matmul32      = Sm80<Math,    128,   32,   32,    4,     4,     4>;
  using Matmul64      = Sm80<Math,     64,   64,   64,    4,     3,     4>;
  using Matmul128     = Sm80<Math,    128,  128,   64,    2,     3,     2>;
  using Outer32x32    = Sm80<Math,     32,   32,  128,    2,     3,     4>;
  using Outer64x64    = Sm80<Math,     64,   64,   64,    2,     3,     4>;
  using Outer128x64   = Sm80<Math,    128,   64,   64,    4,     4,     2>;
  using OuterLarge    = Sm80<Math,    128,  128,   64,    2,     3,     2>;
  using SquareLarge   = OuterLarge;

  using Narrow32      = Span<Math,    128,   32,   64,    4,     1,     5>;
  using Narrow64      = Span<Math,    128,   64,   64,    4,     1,     3>;
  using Narrow96      = Span<Math,    128,   96,   64,    4,     1,     3>;
  using Narrow128     = Span<Math,     64,  128,   64,    4,     1,     3>;
  using Spans32x32    = Span<Math,     32,   32,  128,    2,     2,     6>;
  using Spans64x64    = Span<Math,     64,   64,   64,    4,     3,     4>;
  using Spans128x64   = Span<Math,    128,   64,   64,    4,     3,     3>;
  using Spans64x128   = Span<Math,     64,  128,   64,    4,     3,     3>;
  using Spans128x128  = Span<Math,    128,  128,   64,    4,     3,     2>;
  //                                                    cols stages
  using Sm90Matmul128 = Sm90<Math, WgmmaEngine,          128,     6>;
  using Sm90Matmul192 = Sm90<Math, WgmmaEngine,          192,     5>;
  using Sm90Matmul256 = Sm90<Math, WgmmaEngine,          256,     4>;
  using Sm90Outer128  = Sm90Matmul128;
  using Sm90Outer192  = Sm90Matmul192;
  using Sm90Outer256  = Sm90Matmul256;
  using Sm90Square    = Sm90Outer256;
};

template <>
struct Tilings<Tf32> {
  using Matmul32      = Sm80<Tf32,    128,   32,   32,    4,     3,     3>;
  using Matmul64      = Sm80<Tf32,     64,   64,   32,    2,     4,     3>;
  using Matmul128     = Sm80<Tf32,    128,  128,   32,    2,     3,     2>;
  using Outer32x32    = Sm80<Tf32,     32,   32,   64,    2,     3,     4>;
  using Outer64x64    = Sm80<Tf32,     64,   64,   32,    2,     4,     3>;
  using Outer128x64   = Sm80<Tf32,    128,   64,   32,    2,     4,     2>;
  using OuterLarge    = Sm80<Tf32,    128,  128,   32,    2,     3,     2>;
  using SquareLarge   = OuterLarge;

  using Narrow32      = Span<Tf32,     64,   32,   32,    4,     1,     5>;
  using Narrow64      = Span<Tf32,     64,   64,   32,    4,     1,     4>;
  using Narrow128     = Span<Tf32,     64,  128,   32,    4,     1,     3>;
  using Narrow96      = Narrow128;
  using Spans32x32    = Span<Tf32,     32,   32,   64,    2,     2,     6>;
  using Spans64x64    = Span<Tf32,     64,   64,   32,    4,     3,     4>;
  using Spans128x64   = Span<Tf32,    128,   64,   32,    4,     3,     3>;
  using Spans64x128   = Span<Tf32,     64,  128,   32,    4,     3,     3>;
  using Spans128x128  = Span<Tf32,    128,  128,   32,    8,     3,     2>;

  using Sm90Matmul128 = Sm90<Tf32, WgmmaEngine,          128,     6>;
  using Sm90Matmul192 = Sm90<Tf32, WgmmaEngine,          192,     5>;
  using Sm90Matmul256 = Sm90<Tf32, WgmmaEngine,          256,     4>;
  using Sm90Outer128  = Sm90<Tf32, TurningWgmmaEngine,   128,     5>;
  using Sm90Outer192  = Sm90<Tf32, TurningWgmmaEngine,   192,     4>;
  using Sm90Outer256  = Sm90<Tf32, TurningWgmmaEngine,   256,     3>;
  using Sm90Square    = Sm90Outer256;
};

// Its terms double the accumulators, so its largest tiles are half as large.
template <>
struct Tilings<TripleTf32> {
  using Math = TripleTf32;
  using Matmul32      = Sm80<Math,    128,   32,   32,    4,     3,     3>;
  using Matmul64      = Sm80<Math,     64,   64,   32,    2,     4,     3>;
  using Matmul128     = Sm80<Math,     64,  128,   32,    2,     4,     2>;
  using Outer32x32    = Sm80<Math,     32,   32,   64,    2,     3,     4>;
  using Outer64x64    = Sm80<Math,     64,   64,   32,    2,     4,     3>;
  using Outer128x64   = Sm80<Math,    128,   64,   32,    2,     4,     2>;
  using OuterLarge    = Outer128x64;
  using SquareLarge   = Outer64x64;

  using Narrow32      = Span<Math,     64,   32,   32,    4,     1,     5>;
  using Narrow64      = Span<Math,     64,   64,   32,    4,     1,     4>;
  using Narrow128     = Span<Math,     64,  128,   32,    4,     1,     3>;
  using Narrow96      = Narrow128;
  using Spans32x32    = Span<Math,     32,   32,   64,    2,     2,     6>;
  using Spans64x64    = Span<Math,     64,   64,   32,    4,     3,     4>;
  using Spans80x64    = Span<Math,     80,   64,   32,    5,     3,     3>;

  using Sm90Matmul64  = Sm90<Math, RegisterWgmmaEngine,   64,     6>;
  using Sm90Matmul128 = Sm90<Math, RegisterWgmmaEngine,  128,     4>;
  using Sm90Outer64   = Sm90<Math, TurningWgmmaEngine,    64,     6>;
  using Sm90Outer128  = Sm90<Math, TurningWgmmaEngine,   128,     4>;
  using Sm90Square    = Sm90Outer128;
};
// clang-format on

}  // namespace pyg::matmul
