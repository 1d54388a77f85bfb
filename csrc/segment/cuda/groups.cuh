// A warp as equal groups of neighbouring lanes. A group reads one row, a vector in each lane.
#pragma once

#include "common/cuda/warp.cuh"

namespace pyg::segment {

struct Groups {
  int log2_lanes;

  // The smallest groups that cover `vectors` at once, but of at most `max_lanes`.
  static Groups covering(int vectors, int max_lanes) {
    Groups groups{0};
    while (groups.lanes() < vectors && groups.lanes() < max_lanes) ++groups.log2_lanes;
    return groups;
  }

  __host__ __device__ int lanes() const { return 1 << log2_lanes; }
  __host__ __device__ int count() const { return 32 >> log2_lanes; }
  __device__ int mine() const { return lane() >> log2_lanes; }
  __device__ int my_lane() const { return lane() & (lanes() - 1); }

  // The total over the lanes of my group.
  template <class T>
  __device__ T add_within(T value) const {
    for (int step = 1; step < lanes(); step *= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
  }

  // The total over my lane of every group.
  template <class Vector>
  __device__ Vector add_across(Vector sum) const {
    for (int step = lanes(); step < 32; step *= 2) {
#pragma unroll
      for (int i = 0; i < Vector::kSize; ++i) sum[i] += __shfl_xor_sync(~0u, sum[i], step);
    }
    return sum;
  }
};

}  // namespace pyg::segment
