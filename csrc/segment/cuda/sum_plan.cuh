// How gather_sum shares out its work. A segment takes one step for each entry and one for its
// store, so segment s starts at step ptr[s] + s. All steps are cut into equal chunks, one for each
// warp, which balances hubs and runs of empty segments alike.
//
// A short segment belongs to the chunk it starts in. A long one that crosses a boundary leaves a
// partial sum in each of its chunks, and a second kernel adds those in a fixed order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "segment/cuda/gathered.cuh"
#include "segment/cuda/groups.cuh"

namespace pyg::segment {

// out[s] = the sum, or the mean, of weights[e] * x[e] over the entries e from ptr[s] to ptr[s + 1]
struct SumProblem {
  const int32_t* ptr;
  int segments, entries, width;
  Gathered x;
  const void* weights;  // May be null.
  bool is_mean;
  Matrix out;

  // Even a damaged `ptr` stays within the entries.
  __device__ int offset(int64_t segment) const {
    return min(unsigned(__ldg(ptr + segment)), unsigned(entries));
  }
};

struct SumPlan {
  static constexpr int kLongestShort = 32;
  static constexpr int kNone = -1;

  SumProblem problem;
  Groups groups;
  int column_tiles;  // Each is as wide as a group.
  int chunks;
  int64_t chunk_steps;
  Matrix partials;    // Two rows for each chunk.
  int32_t* entering;  // For each chunk, the segment that is cut at its start, or kNone.

  // The partial sum of the segment that enters `chunk`, and of the one that starts there and
  // leaves.
  __device__ static int entering_row(int chunk) { return 2 * chunk; }
  __device__ static int leaving_row(int chunk) { return 2 * chunk + 1; }
};

// From the shapes alone, so that every run adds in the same order.
inline SumPlan plan_sum(const SumProblem& problem, int vector_size) {
  // Enough for a few waves on any GPU. It also bounds the workspace, by 32 MiB.
  constexpr int kMostWarps = 16 << 10;
  constexpr int kFewestStepsPerGroup = 64;
  SumPlan plan{};
  plan.problem = problem;
  const int vectors = problem.width / vector_size;
  plan.groups = Groups::covering(vectors, 32);
  plan.column_tiles = ceil_div(vectors, plan.groups.lanes());
  const int64_t steps = int64_t{problem.entries} + problem.segments;
  plan.chunk_steps = std::max<int64_t>(ceil_div(steps, std::max(kMostWarps / plan.column_tiles, 1)),
                                       kFewestStepsPerGroup * plan.groups.count());
  plan.chunks = ceil_div(steps, plan.chunk_steps);
  plan.partials.row_stride = problem.width;
  return plan;
}

}  // namespace pyg::segment
