// Adds the partial sums of segment_outer, in an order fixed by the chunks: every run gives the same
// bits.
#pragma once

#include <cutlass/arch/memory.h>
#include <cutlass/array.h>

#include "matmul/cuda/scheduler/outer_plan.cuh"

namespace pyg::matmul {

constexpr int kReduceThreads = 256;
// A row of partial sums is padded to a multiple of this many, and read in such vectors.
constexpr int kReduceVector = 4;

// The grid has a few blocks for each boundary. Those of all the boundaries that a type crosses
// share its elements, so every block has about equally much to read.
template <class Tiling, int kCapacity, bool kSymmetric>
__global__ void __launch_bounds__(kReduceThreads)
    add_partials_kernel(const __grid_constant__ OuterBatch<kCapacity> batch) {
  using Element = typename Tiling::Element;
  using Accumulator = typename Tiling::Accumulator;
  using Vector = cutlass::AlignedArray<Accumulator, kReduceVector, 16>;
  constexpr int kLoadsInFlight = 8;
  __shared__ Vector shares[kReduceThreads];

  // The check rides along here, since `wgmma` kernels cannot make it.
  if constexpr (kCapacity == 1) assert_valid(batch.plans[0].problem.segments, kOuterOp<kSymmetric>);
  const int index = batch.find();
  const OuterPlan& plan = batch.plans[index];
  const OuterProblem& problem = plan.problem;
  const int block = blockIdx.x - batch.first_block[index];
  const int boundary = (block / plan.blocks_per_boundary + 1) * plan.chunk_slots;

  SliceCursor<Tiling> cursor;
  cursor.seek(problem.segments, boundary - 1);
  if (cursor.first_slot() >= boundary || cursor.end_slot() <= boundary) return;
  const int first_chunk = cursor.first_slot() / plan.chunk_slots;
  const int terms = (min(cursor.end_slot(), plan.slots) - 1) / plan.chunk_slots - first_chunk + 1;

  // Several threads share a long sum, which would otherwise be a chain of trips to L2.
  int sharers = 1;
  while (sharers < 32 && sharers * kLoadsInFlight < terms) sharers *= 2;
  const int width = kReduceThreads / sharers, share = threadIdx.x / width;
  const int row_vectors = plan.partials.row_stride / kReduceVector;
  const int vectors = (problem.a_width + (problem.sums.data != nullptr)) * row_vectors;
  const auto add = [](Vector& sum, const Vector& term) {
#pragma unroll
    for (int i = 0; i < kReduceVector; ++i) sum[i] += term[i];
  };

  for (int first = (block - first_chunk * plan.blocks_per_boundary) * width; first < vectors;
       first += (terms - 1) * plan.blocks_per_boundary * width) {
    const int vector = first + threadIdx.x % width;
    const int row = vector / row_vectors, column = vector % row_vectors * kReduceVector;
    const bool exists = vector < vectors && (!kSymmetric || row < column + kReduceVector);
    Vector sum = {};
    for (int next = share; next < terms; next += sharers * kLoadsInFlight) {
      Vector loaded[kLoadsInFlight] = {};
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int term = next + i * sharers;
        const int partial = term ? plan.entering(first_chunk + term) : plan.leaving(first_chunk);
        cutlass::arch::global_load<Vector, sizeof(Vector)>(
            loaded[i], plan.partials.at<Accumulator>(partial, row, column), term < terms && exists);
      }
#pragma unroll
      for (const Vector& term : loaded) add(sum, term);
    }
    if (sharers > 1) {
      __syncthreads();
      shares[threadIdx.x] = sum;
      __syncthreads();
      for (int i = 1; share == 0 && i < sharers; ++i) add(sum, shares[i * width + threadIdx.x]);
    }
#pragma unroll
    for (int i = 0; i < kReduceVector; ++i) {
      if (share > 0 || !exists || column + i >= problem.b_width) break;
      if constexpr (kSymmetric) {
        if (column + i < row) continue;
        *problem.out.at<Element>(cursor.type, column + i, row) = Element(sum[i]);
      }
      Element* out = row == problem.a_width ? problem.sums.at<Element>(cursor.type, 0, column + i)
                     : problem.out_is_transposed
                         ? problem.out.at<Element>(cursor.type, column + i, row)
                         : problem.out.at<Element>(cursor.type, row, column + i);
      *out = Element(sum[i]);
    }
  }
}

}  // namespace pyg::matmul
