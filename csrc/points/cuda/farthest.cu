// Farthest point sampling. One block takes all the steps of an example. If an example is too large
// for that, several blocks share each one, and every step is a launch of its own.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/cuda/launch.h"
#include "common/cuda/warp.cuh"
#include "common/export.h"
#include "common/workspace.h"

namespace pyg::points {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int64_t kMaxPointsAlone = 32768, kPointsPerPart = 4096, kMaxParts = 128;

template <class T>
struct Candidate {
  T distance;
  unsigned point;

  static __device__ Candidate none() { return {-1, 0}; }

  __device__ void take_if_farther(Candidate other) {
    if (other.distance > distance || (other.distance == distance && other.point < point)) {
      *this = other;
    }
  }
};

template <class T>
__device__ Candidate<T> farthest_of_warp(Candidate<T> mine) {
  for (int step = 16; step > 0; step /= 2) {
    mine.take_if_farther(
        {__shfl_xor_sync(~0u, mine.distance, step), __shfl_xor_sync(~0u, mine.point, step)});
  }
  return mine;
}

template <class T>
__device__ Candidate<T> farthest_of_block(Candidate<T> mine) {
  __shared__ Candidate<T> of_warps[kMaxThreads / 32];
  mine = farthest_of_warp(mine);
  __syncthreads();  // The previous call may still be reading.
  if (lane() == 0) of_warps[threadIdx.x / 32] = mine;
  __syncthreads();
  return farthest_of_warp(lane() < blockDim.x / 32 ? of_warps[lane()] : Candidate<T>::none());
}

template <class T>
struct Problem {
  const T* x;  // [width, points]
  const int64_t *ptr, *out_ptr, *starts;
  int64_t* out;
  T* distances;            // From each point to the nearest chosen one. Only one thread uses each.
  Candidate<T>* of_parts;  // [2, blocks]: a step writes one row while it reads the other.
  int64_t points, width;
  unsigned parts;
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    farthest_kernel(const __grid_constant__ Problem<T> problem, int64_t step, int64_t end_step) {
  const auto& [x, ptr, out_ptr, starts, out, distances, of_parts, points, width, parts] = problem;
  const unsigned example = blockIdx.x / parts, part = blockIdx.x % parts;
  const unsigned begin = ptr[example] + part * blockDim.x + threadIdx.x, end = ptr[example + 1];
  end_step = min(end_step, out_ptr[example + 1] - out_ptr[example]);
  if (step >= end_step) return;

  unsigned chosen = starts[example];
  if (step > 0) {
    const Candidate<T>* previous = of_parts + (step - 1) % 2 * gridDim.x + example * parts;
    chosen =
        farthest_of_block(threadIdx.x < parts ? previous[threadIdx.x] : Candidate<T>::none()).point;
  }
  for (; step < end_step; ++step) {
    if (part == 0 && threadIdx.x == 0) out[out_ptr[example] + step] = chosen;
    auto farthest = Candidate<T>::none();
    for (unsigned point = begin; point < end; point += parts * blockDim.x) {
      const T before = step > 0 ? distances[point] : T(INFINITY);
      T sum = point == chosen ? -1 : 0;  // Behind even the points that coincide with it.
      for (int64_t axis = 0; axis < width; ++axis) {
        const T gap = __ldg(x + axis * points + point) - __ldg(x + axis * points + chosen);
        sum = fma(gap, gap, sum);
      }
      if (step == 0 || sum < before) distances[point] = sum;
      farthest.take_if_farther({fmin(sum, before), point});
    }
    farthest = farthest_of_block(farthest);
    chosen = farthest.point;
    if (threadIdx.x == 0) of_parts[step % 2 * gridDim.x + blockIdx.x] = farthest;
  }
}

// The offsets and starts arrive checked. `largest` and `steps` are the most points that an example
// has and gives.
void farthest_points(Tensor x, Tensor ptr, Tensor out_ptr, Tensor starts, int64_t largest,
                     int64_t steps, Tensor out) {
  const int64_t parts =
      largest <= kMaxPointsAlone ? 1 : std::min(ceil_div(largest, kPointsPerPart), kMaxParts);
  const int64_t blocks = starts.size(0) * parts;
  const int threads = std::clamp<int64_t>(round_up(largest, 32), 32, kMaxThreads);

  const auto run = [&](auto zero) {
    using T = decltype(zero);
    const Workspace workspace(x, 2 * blocks * sizeof(Candidate<T>) + x.size(1) * sizeof(T));
    const auto of_parts = workspace.data<Candidate<T>>();
    const Problem<T> problem{x.data<T>(),
                             ptr.data<int64_t>(),
                             out_ptr.data<int64_t>(),
                             starts.data<int64_t>(),
                             out.data<int64_t>(),
                             reinterpret_cast<T*>(of_parts + 2 * blocks),
                             of_parts,
                             x.size(1),
                             x.size(0),
                             unsigned(parts)};
    const Device device(x.device());
    const int64_t stride = parts == 1 ? steps : 1;
    for (int64_t step = 0; step < steps; step += stride) {
      device.launch(farthest_kernel<T>, blocks, threads, 0, problem, step, step + stride);
    }
  };
  x.dtype() == DType::kFloat64 ? run(double{}) : run(float{});
}

}  // namespace
}  // namespace pyg::points

PYG_EXPORT(farthest_points, pyg::points::farthest_points)
