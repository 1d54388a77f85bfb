// In TF32, `wgmma` takes its weights only transposed. This makes such a copy.
#pragma once

#include "common/cuda/integer.h"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

struct PackPlan {
  static constexpr int kSide = 32, kRowsPerPass = 8;
  MatmulProblem problem;
  Matrix packed;
  int in_tiles, out_tiles;
};

static __global__ void pack_weights_kernel(const __grid_constant__ PackPlan plan) {
  constexpr int kSide = PackPlan::kSide, kRowsPerPass = PackPlan::kRowsPerPass;
  __shared__ float tile[kSide][kSide + 1];  // [out][in]
  const MatmulProblem& problem = plan.problem;
  const int first_in = blockIdx.x % plan.in_tiles * kSide;
  const int first_out = blockIdx.x / plan.in_tiles % plan.out_tiles * kSide;
  const int type = blockIdx.x / plan.in_tiles / plan.out_tiles;
  const int column = threadIdx.x % kSide;

#pragma unroll
  for (int pass = 0; pass < kSide; pass += kRowsPerPass) {
    const int row = pass + threadIdx.x / kSide;
    if (first_in + row < problem.in_width && first_out + column < problem.out_width) {
      tile[column][row] = *problem.weight.at<float>(type, first_in + row, first_out + column);
    }
  }
  __syncthreads();
  for (int row = threadIdx.x / kSide; row < kSide; row += kRowsPerPass) {
    if (first_out + row < problem.out_width && first_in + column < problem.in_width) {
      *plan.packed.at<float>(type, first_out + row, first_in + column) = tile[row][column];
    }
  }
}

inline int64_t packed_weight_bytes(const MatmulProblem& problem) {
  return sizeof(float) * problem.segments.types * problem.in_width * problem.out_width;
}

// The same problem, with its weights packed into the workspace.
inline MatmulProblem pack_weights(MatmulProblem problem, const Context& context) {
  const int in_width = problem.in_width, out_width = problem.out_width;
  const Matrix packed{context.workspace, int64_t{in_width} * out_width, unsigned(in_width),
                      1 << __builtin_ctz(in_width * sizeof(float) | 16)};
  const PackPlan plan{problem, packed, ceil_div(in_width, PackPlan::kSide),
                      ceil_div(out_width, PackPlan::kSide)};
  context.device.launch(pack_weights_kernel,
                        int64_t{problem.segments.types} * plan.in_tiles * plan.out_tiles,
                        PackPlan::kSide * PackPlan::kRowsPerPass, 0, plan);
  problem.weight = packed;
  problem.weight_is_transposed = true;
  return problem;
}

}  // namespace pyg::matmul
