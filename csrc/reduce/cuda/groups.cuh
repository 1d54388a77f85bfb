// A warp as equal groups of neighbouring lanes. A group reads one row, a vector in each lane.
#pragma once

#include "common/cuda/scalar.cuh"
#include "common/cuda/warp.cuh"

namespace pyg::reduction {

template <class Cells>
__device__ __forceinline__ void merge(Cells& cells, const Cells& others) {
#pragma unroll
  for (int i = 0; i < Cells::kSize; ++i) cells[i].merge(others[i]);
}

struct Groups {
  int log2_lanes;

  // The smallest groups that cover `vectors` at once, but of at most `max_lanes`.
  static Groups covering(int vectors, int max_lanes) {
    Groups groups{0};
    while (groups.lanes() < vectors && groups.lanes() < max_lanes) ++groups.log2_lanes;
    return groups;
  }

  __device__ static Groups warp() { return {5}; }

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

  // The same for a tight loop, where spare shuffles cost less than branches.
  template <class T>
  __device__ T add_within_unrolled(T value) const {
#pragma unroll
    for (int step = 0; step < 5; ++step) {
      const T other = __shfl_xor_sync(~0u, value, 1 << step);
      if (step < log2_lanes) value += other;
    }
    return value;
  }

  // The same for several values, whose shuffles overlap.
  template <class T, int kCount>
  __device__ void add_each_within(T (&values)[kCount]) const {
    for (int step = 1; step < lanes(); step *= 2) {
#pragma unroll
      for (T& value : values) value += __shfl_xor_sync(~0u, value, step);
    }
  }

  // The cells of my lane in every group of my `team`, merged.
  template <class Cells>
  __device__ Cells merge_across(Cells cells, Groups team) const {
    for (int step = lanes(); step < team.lanes(); step *= 2) {
      Packed<Cells> words;
      memcpy(&words, &cells, sizeof cells);
#pragma unroll
      for (uint32_t& word : words.elements) word = __shfl_xor_sync(~0u, word, step);
      merge(cells, unpack<Cells>(words));
    }
    return cells;
  }
};

}  // namespace pyg::reduction
