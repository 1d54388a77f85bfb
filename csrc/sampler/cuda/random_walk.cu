#include <cstdint>

#include "common/cuda/assert.cuh"
#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"
#include "sampler/walk.h"

namespace pyg::sampler {
namespace {

constexpr int kThreads = 128;

// Checks ids and offsets as they are read, and trips a device assertion at a bad one.
struct DeviceGraph {
  Indices rowptr, col;

  explicit DeviceGraph(ArgumentReader& reader) : rowptr(reader), col(reader) {}

  __device__ int64_t seed(int64_t id) const {
    return checked(id, "%s: 'seed' must hold node ids in [0, %lld), but it holds %lld\n");
  }

  __device__ int64_t target(int64_t edge) const {
    return checked(col[edge], "%s: 'col' must hold node ids in [0, %lld), but it holds %lld\n");
  }

  __device__ Range edges(int64_t node) const {
    const int64_t start = rowptr[node], end = rowptr[node + 1];
    if (0 <= start && start <= end && end <= col.size()) return {start, end - start};
    fail_on_device("random_walk", "'rowptr' must ascend; PYG_LIB_DEBUG=1 raises instead",
                   "%s: 'rowptr' must ascend from 0 to the number of edges (%lld), but it gives "
                   "node %lld the edges from %lld to %lld\n",
                   col.size(), node, start, end);
  }

  // A thread has no room for a copy, but most graphs are stored sorted.
  __device__ static bool try_sort(const Indices& row) {
    for (int64_t i = 1; i < row.size(); ++i) {
      if (row[i] < row[i - 1]) return false;
    }
    return true;
  }

 private:
  __device__ int64_t checked(int64_t id, const char* details) const {
    const int64_t nodes = rowptr.size() - 1;
    if (!is_outside(id, nodes)) return id;
    fail_on_device("random_walk", "node ids must be in range; PYG_LIB_DEBUG=1 raises instead",
                   details, nodes, id);
  }
};

// A thread for each walk. The key is read on the device, so a CUDA graph draws anew at each replay.
__global__ void __launch_bounds__(kThreads)
    walk_kernel(const DeviceGraph graph, const Indices seeds, const Bias bias, const int64_t* key,
                int64_t width, int64_t* out) {
  const int64_t walk = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (walk >= seeds.size()) return;

  Random random(*key, walk);
  int64_t* visited = out + walk * width;
  int64_t previous = Bias::kNone, current = graph.seed(seeds[walk]);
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
