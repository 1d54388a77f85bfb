// Every kernel shape in the library. products.cuh chooses among them.
#pragma once

#include "matmul/cuda/mainloop/engine_sm80.cuh"
#include "matmul/cuda/mainloop/engine_sm90.cuh"
#include "matmul/cuda/mainloop/pipeline_sm80.cuh"
#include "matmul/cuda/mainloop/pipeline_sm90.cuh"

namespace pyg::matmul {

// The depth of a slice whose rows are 128 bytes long.
template <class Math>
constexpr int kLine = 128 / sizeof(typename Math::Element);

// Four warps on `mma.sync`. Several such blocks share an SM, so that one stores while another
// multiplies.
template <class Math, int kM, int kN, int kDepth, int kWarpsM, int kStages, int kBlocks>
using Sm80 =
    Tiling<Math, CopyPipeline, MmaEngine, kM, kN, kDepth, kWarpsM, 4 / kWarpsM, kStages, kBlocks>;

// One block has an SM to itself.
template <class Math, int kN, int kStages>
using Sm90 = Tiling<Math, TmaPipeline, WgmmaEngine, 128, kN, kLine<Math>, 8, 1, kStages, 1>;

template <int kN, int kStages>
using TripleSm90 =
    Tiling<TripleTf32, TmaPipeline, TripleWgmmaEngine, 128, kN, 32, 8, 1, kStages, 1>;

// Without tensor cores, one shape serves all widths.
template <class Math>
using Fma = Tiling<Math, CopyPipeline, FmaEngine, 64, 512 / sizeof(typename Math::Element),
                   kLine<Math>, 2, 2, 3, 2>;

// The names give the width of the result: for `Outer`, its rows and columns.
// clang-format off
template <class Math>
struct Tilings {  //               rows  cols depth warps stages blocks
  using Matmul32    = Sm80<Math,    128,   32,   32,    4,     4,     4>;
  using Matmul64    = Sm80<Math,     64,   64,   64,    4,     3,     4>;
  using Matmul128   = Sm80<Math,    128,  128,   64,    2,     3,     2>;
  using Outer32x32  = Sm80<Math,     32,   32,  128,    2,     3,     4>;
  using Outer64x64  = Sm80<Math,     64,   64,   64,    2,     3,     4>;
  using Outer128x64 = Sm80<Math,    128,   64,   64,    4,     4,     2>;
  using OuterLarge  = Sm80<Math,    128,  128,   64,    2,     3,     2>;
  using SquareLarge = OuterLarge;
  using OuterSm90   = Sm90<Math, 256, 4>;
};

template <>
struct Tilings<Tf32> {
  using Matmul32    = Sm80<Tf32,    128,   32,   32,    4,     3,     3>;
  using Matmul64    = Sm80<Tf32,     64,   64,   32,    2,     4,     3>;
  using Matmul128   = Sm80<Tf32,    128,  128,   32,    2,     3,     2>;
  using Outer32x32  = Sm80<Tf32,     32,   32,   64,    2,     3,     4>;
  using Outer64x64  = Sm80<Tf32,     64,   64,   32,    2,     4,     3>;
  using Outer128x64 = Sm80<Tf32,    128,   64,   32,    2,     4,     2>;
  using OuterLarge  = Sm80<Tf32,    128,  128,   32,    2,     3,     2>;
  using SquareLarge = OuterLarge;
  // Both operands are extent-major, which `wgmma` cannot read in TF32.
  using OuterSm90   = Tiling<Tf32, TmaPipeline, MmaEngine, 128, 256, 32, 2, 4, 4, 1>;
};

// Its carries double the accumulators, so its largest tiles are half as large.
template <>
struct Tilings<TripleTf32> {
  using Matmul32    = Sm80<TripleTf32, 128,  32, 32,    4,     3,     3>;
  using Matmul64    = Sm80<TripleTf32,  64,  64, 32,    2,     4,     3>;
  using Matmul128   = Sm80<TripleTf32,  64, 128, 32,    2,     4,     2>;
  using Outer32x32  = Sm80<TripleTf32,  32,  32, 64,    2,     3,     4>;
  using Outer64x64  = Sm80<TripleTf32,  64,  64, 32,    2,     4,     3>;
  using Outer128x64 = Sm80<TripleTf32, 128,  64, 32,    2,     4,     2>;
  using OuterLarge  = Outer128x64;
  using SquareLarge = Outer64x64;
  using OuterSm90   = Tiling<TripleTf32, TmaPipeline, SplittingWgmmaEngine, 128, 128, 32, 8, 1, 4, 1>;
};
// clang-format on

}  // namespace pyg::matmul
