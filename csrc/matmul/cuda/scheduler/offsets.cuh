// Reads and checks `ptr` on the device.
#pragma once

#include "common/cuda/assert.cuh"
#include "common/integer.h"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

__device__ __forceinline__ int64_t read_offset(const Segments& segments, int index) {
  if (!segments.ptr) return index * segments.rows;
  return segments.is_int64 ? __ldg(static_cast<const int64_t*>(segments.ptr) + index)
                           : __ldg(static_cast<const int32_t*>(segments.ptr) + index);
}

enum class Op { kMatmul, kOuter, kSyrk };

template <bool kSymmetric>
constexpr Op kOuterOp = kSymmetric ? Op::kSyrk : Op::kOuter;

// The grid checks `ptr` together, and trips a device assertion if it is bad.
__device__ __forceinline__ void assert_valid(const Segments& segments, Op which) {
  const char* op = which == Op::kMatmul  ? "segment_matmul"
                   : which == Op::kOuter ? "segment_outer"
                                         : "segment_syrk";
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i <= segments.types;
       i += threads) {
    const int64_t offset = read_offset(segments, i);
    const bool is_sorted = i == 0 ? offset == 0 : offset >= read_offset(segments, i - 1);
    if (is_sorted && (i < segments.types || offset == segments.rows)) continue;
    fail_on_device(
        op, "'ptr' must be non-decreasing and cover the rows; PYG_LIB_DEBUG=1 raises instead",
        "%s: 'ptr' must be non-decreasing from 0 to the number of rows (%lld), but "
        "ptr[%lld] is %lld\n",
        segments.rows, i, offset);
  }
}

template <Op kOp>
__global__ void assert_valid_kernel(const Segments segments) {
  assert_valid(segments, kOp);
}

// For kernels that cannot make the check themselves. An assertion is a function call, and one
// anywhere in a kernel makes the compiler wait for each `wgmma` before it starts the next.
template <Op kOp>
void launch_assert_valid(const Segments& segments, const Device& device) {
  if (!segments.ptr) return;
  device.launch(assert_valid_kernel<kOp>, ceil_div(segments.types + 1, 256), 256, 0, segments);
}

}  // namespace pyg::matmul
