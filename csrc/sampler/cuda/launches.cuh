// Runs steps whose number of items only the device knows: `step.count()`. The host gives an
// estimate, which decides no more than the size of the grid.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <vector>

#include "common/cuda/launch.h"
#include "common/integer.h"
#include "common/tensor.h"

namespace pyg::sampler {

constexpr int kStepThreads = 256;
constexpr int kMostBlocks = 1024;

struct ScanMemory {
  uint32_t* sizes;  // One for each item.
  int64_t* sums;    // One for each block.
};

template <class Step>
__global__ void __launch_bounds__(kStepThreads) step_kernel(const __grid_constant__ Step step) {
  const int64_t count = step.count(), stride = gridDim.x * kStepThreads;
  for (int64_t i = blockIdx.x * kStepThreads + threadIdx.x; i < count; i += stride) step(i);
}

// A block's consecutive items of a scan, which has one more item than its step, for the total.
struct Share {
  int64_t first, last;

  __device__ explicit Share(int64_t count) {
    const int64_t size = round_up(ceil_div(count + 1, gridDim.x), kStepThreads);
    first = blockIdx.x * size;
    last = min(first + size, count + 1);
  }
};

template <class Step>
__global__ void __launch_bounds__(kStepThreads)
    measure_kernel(const __grid_constant__ Step step, const ScanMemory memory) {
  const int64_t count = step.count();
  const Share share(count);
  if (share.first > count) return;
  int64_t sum = 0;
  for (int64_t i = share.first + threadIdx.x; i < min(share.last, count); i += kStepThreads) {
    sum += memory.sizes[i] = step.measure(i);
  }
  sum = cub::BlockReduce<int64_t, kStepThreads>().Sum(sum);
  if (threadIdx.x == 0) memory.sums[blockIdx.x] = sum;
}

template <class Step>
__global__ void __launch_bounds__(kStepThreads)
    place_kernel(const __grid_constant__ Step step, const ScanMemory memory) {
  using Scan = cub::BlockScan<int64_t, kStepThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  const int64_t count = step.count();
  const Share share(count);
  if (share.first > count) return;

  int64_t earlier = 0, before, done, total;
  for (unsigned block = threadIdx.x; block < blockIdx.x; block += kStepThreads) {
    earlier += memory.sums[block];
  }
  Scan(storage).ExclusiveSum(earlier, before, done);
  for (int64_t first = share.first; first < share.last; first += kStepThreads, done += total) {
    const int64_t i = first + threadIdx.x, size = i < count ? memory.sizes[i] : 0;
    __syncthreads();
    Scan(storage).ExclusiveSum(size, before, total);
    if (i <= count) step.place(i, done + before, size);
  }
}

class Launches {
 public:
  explicit Launches(Tensor like) : device_(like.device()) {}

  // Calls `step(i)` for each item.
  template <class Step>
  void for_each(int64_t estimate, const Step& step) const {
    device_.launch(step_kernel<Step>, blocks(estimate), kStepThreads, 0, step);
  }

  // Asks `step.measure(i)` for each item's size, and then calls `step.place(i, before, size)` with
  // the sum of the earlier ones. One more call, for i = count, brings the total.
  template <class Step>
  void scan(int64_t estimate, const Step& step, ScanMemory memory) const {
    device_.launch(measure_kernel<Step>, blocks(estimate), kStepThreads, 0, step, memory);
    device_.launch(place_kernel<Step>, blocks(estimate), kStepThreads, 0, step, memory);
  }

  // The driver reads pageable memory before it returns.
  template <class T>
  void upload(const std::vector<T>& values, T* out) const {
    if (values.empty()) return;
    check_cuda(cudaMemcpyAsync(out, values.data(), values.size() * sizeof(T),
                               cudaMemcpyHostToDevice, device_.stream()));
  }

 private:
  static int64_t blocks(int64_t estimate) {
    return std::clamp<int64_t>(ceil_div(estimate, kStepThreads), 1, kMostBlocks);
  }

  Device device_;
};

}  // namespace pyg::sampler
