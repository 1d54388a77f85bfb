// What the binding hands to the kernels: pointers and sizes, nothing of torch or of Python.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "common/cuda/launch.h"
#include "common/cuda/matrix.h"
#include "common/options.h"
#include "common/workspace.h"

namespace pyg::matmul {

// Type t owns the rows from ptr[t] up to ptr[t + 1]. With no `ptr`, one type owns them all.
struct Segments {
  const void* ptr;
  int64_t rows;
  int types;
  bool is_int64;
};

// Row r of the segments is row `rows[r]` of a matrix. With no `rows`, it is row r.
struct RowIndex {
  const int32_t* rows;
  unsigned last_row;  // Of the matrix.
};

// Whether the rows are beyond Hopper's TMA.
__host__ __device__ inline bool needs_copies(const Matrix& matrix, const RowIndex& index) {
  return index.rows || matrix.vector_bytes < 16;
}

// out[r] = x[r] @ weight[type of r] + bias[type of r]
struct MatmulProblem {
  Segments segments;
  int in_width, out_width;
  Matrix x, weight, bias, out;  // `bias.data` may be null.
  bool weight_is_transposed;    // Stored as [out_width, in_width].
  RowIndex x_index, out_index;
};

// out[t] = transpose(a[rows of t]) @ b[rows of t], and sums[t] = the sum of b[rows of t]
struct OuterProblem {
  Segments segments;
  int a_width, b_width;
  Matrix a, b, out, sums;  // `sums.data` may be null.
  bool out_is_transposed;  // Stored as [b_width, a_width].
  RowIndex a_index, b_index;
};

// out[i] = alpha * a[i] @ transpose(a[i]) + beta * c[i] + shift * identity, from the upper
// triangle of c[i]
struct SyrkProblem {
  int matrices, width, depth;
  Matrix a, c, out;      // `c.data` may be null.
  bool a_is_transposed;  // Stored as [depth, width].
  double alpha, beta, shift;
};

// The products launched so far by SM80 and by SM90 kernels, so that a test can tell which ran.
inline std::atomic<int64_t> launches[2];

template <class Tiling>
void count_launch() {
  launches[Tiling::Pipeline::kIsSm90].fetch_add(1, std::memory_order_relaxed);
}

// What a block may have on every GPU from SM80 on.
constexpr int kSm80SharedBytes = 99 << 10;

struct Context {
  const Device& device;
  Family family;
  bool is_lean;  // An SM cannot hold two blocks of the largest SM80 tilings.
  Tensor like;   // On that device, for workspaces.
};

// The entry points for one arithmetic. No problem may have an empty result.
template <class Math>
struct Products {
  static void segment_matmul(const MatmulProblem& problem, const Context& context);
  static void segment_outer(const OuterProblem& problem, const Context& context);
  static void segment_syrk(const OuterProblem& problem, const Context& context);
  static void batched_syrk(const SyrkProblem& problem, const Context& context);
  static void grouped(const std::vector<MatmulProblem>& problems, const Context& context);
  static void grouped(const std::vector<OuterProblem>& problems, const Context& context);
};

}  // namespace pyg::matmul
