#include <cstdint>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"
#include "sampler/walk.h"

namespace pyg::sampler {
namespace {

constexpr int kThreads = 128;

// Checks ids and offsets as they are read. A bad one sets `failed`, and a harmless one stands in.
struct DeviceGraph {
  Indices rowptr, col;
  int64_t* failed;

  explicit DeviceGraph(ArgumentReader& reader)
      : rowptr(reader), col(reader), failed(reader.read<Tensor>().data<int64_t>()) {}

  __device__ bool has(int64_t node) const { return holds(!is_outside(node, rowptr.size() - 1)); }

  __device__ int64_t target(int64_t edge) const {
    const int64_t node = col[edge];
    return has(node) ? node : 0;
  }

  __device__ Range edges(int64_t node) const {
    const int64_t start = rowptr[node], end = rowptr[node + 1];
    return holds(0 <= start && start <= end && end <= col.size()) ? Range{start, end - start}
                                                                  : Range{0, 0};
  }

  // A thread has no room for a copy, but most graphs are stored sorted.
  __device__ static bool try_sort(const Indices& row) {
    for (int64_t i = 1; i < row.size(); ++i) {
      if (row[i] < row[i - 1]) return false;
    }
    return true;
  }

 private:
  __device__ bool holds(bool condition) const {
    if (!condition) *failed = 1;
    return condition;
  }
};

// A thread for each walk. The key is read on the device, so a CUDA graph draws anew at each replay.
__global__ void __launch_bounds__(kThreads)
    walk_kernel(const DeviceGraph graph, const Indices seeds, const Bias bias, const int64_t* key,
                int64_t width, int64_t* out) {
  const int64_t walk = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (walk >= seeds.size() || !graph.has(seeds[walk])) return;

  Random random(*key, walk);
  int64_t* visited = out + walk * width;
  int64_t previous = Bias::kNone, current = seeds[walk];
  visited[0] = current;
  for (int64_t step = 1; step < width; ++step) {
    const int64_t edge = bias.choose(graph, previous, current, random);
    previous = current;
    if (edge != Bias::kNone) current = graph.target(edge);
    visited[step] = current;
  }
}

void random_walk(DeviceGraph graph, Indices seeds, Bias bias, Tensor key, Tensor out) {
  const Device device(out.device());
  const int64_t* key_data = key.data<int64_t>();
  device.launch(walk_kernel, ceil_div(out.size(0), kThreads), kThreads, 0, graph, seeds, bias,
                key_data, out.size(1), out.data<int64_t>());
}

}  // namespace

PYG_EXPORT(random_walk, random_walk)

}  // namespace pyg::sampler
