// `wgmma` reads floats only depth-major, and for 3xTF32 it needs their low halves in memory too.
// TMA reads no unaligned weights. This copies the weights to [type, out, in]. With two parts, each
// 32 weights of a row are followed by their low halves, so that one slice holds both.
#pragma once

#include <cute/numeric/int.hpp>

#include "common/integer.h"
#include "matmul/cuda/mainloop/math.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

constexpr int kPackSide = 32, kPackThreads = 256;

// `Bits` is an integer as wide as a weight.
template <class Bits, int kParts>
__global__ void pack_weights_kernel(const __grid_constant__ MatmulProblem problem,
                                    const Matrix packed) {
  constexpr int kRowsPerPass = kPackThreads / kPackSide;
  __shared__ uint32_t tile[kPackSide][kPackSide + 1];  // [out][in]
  const unsigned in_tiles = ceil_div(problem.in_width, kPackSide);
  const unsigned out_tiles = ceil_div(problem.out_width, kPackSide);
  const int first_in = blockIdx.x % in_tiles * kPackSide;
  const int first_out = blockIdx.x / in_tiles % out_tiles * kPackSide;
  const int type = blockIdx.x / in_tiles / out_tiles;
  const int first_row = threadIdx.x / kPackSide, column = threadIdx.x % kPackSide;

  const bool transposed = problem.weight_is_transposed;
  const Matrix& weight = problem.weight;
  const Bits* source = transposed ? weight.at<Bits>(type, first_out, first_in)
                                  : weight.at<Bits>(type, first_in, first_out);
#pragma unroll
  for (int pass = 0; pass < kPackSide; pass += kRowsPerPass) {
    const int row = first_row + pass;
    const int in = transposed ? column : row, out = transposed ? row : column;
    const bool inside = first_in + in < problem.in_width && first_out + out < problem.out_width;
    tile[out][in] = inside ? source[uint64_t{weight.row_stride} * row + column] : 0;
  }
  __syncthreads();
  for (int out = first_row; out < min(kPackSide, problem.out_width - first_out);
       out += kRowsPerPass) {
    Bits* to = packed.at<Bits>(type, first_out + out, first_in * kParts + column);
    to[0] = tile[out][column];
    if constexpr (kParts == 2) to[kPackSide] = low_half_for_tf32(tile[out][column]);
  }
}

inline int packed_row_length(const MatmulProblem& problem, int parts) {
  return round_up(problem.in_width, kPackSide) * parts;
}

// The same problem, with its weights packed into the workspace.
template <class Element, int kParts>
MatmulProblem pack_weights(MatmulProblem problem, void* workspace, const Device& device) {
  const unsigned length = packed_row_length(problem, kParts);
  const Matrix packed{workspace, int64_t{length} * problem.out_width, length, 16};
  const int64_t tiles = int64_t{problem.segments.types} * ceil_div(problem.in_width, kPackSide) *
                        ceil_div(problem.out_width, kPackSide);
  using Bits = cute::uint_byte_t<sizeof(Element)>;
  device.launch(pack_weights_kernel<Bits, kParts>, tiles, kPackThreads, 0, problem, packed);
  problem.weight = packed;
  problem.weight_is_transposed = true;
  return problem;
}

}  // namespace pyg::matmul
