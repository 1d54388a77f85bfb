// Takes rows from many matrices in one launch. Rows are only bytes here, and a matrix may lie in
// page-locked host memory, which the kernel then reads across the bus.
#include <algorithm>

#include "common/cuda/assert.cuh"
#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"
#include "features/rows.h"

namespace pyg::features {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr int kTile = kThreads * kLoadsInFlight;  // Vectors of a result.

struct Job {
  const char* source;
  const int64_t* ids;
  char* out;
  int64_t source_rows, source_stride;  // In bytes.
  int64_t vectors;
  int64_t end_tile;  // Counted through the jobs of a launch.
  uint32_t row_vectors, vector_bytes;
};

struct Jobs {
  static constexpr int kMost = 63;  // What an argument of 4 KB holds.
  Job items[kMost];
  int count;

  __host__ __device__ int64_t tiles_before(int job) const {
    return job ? items[job - 1].end_tile : 0;
  }
};

template <class Vector>
__device__ void copy_tile(const Job& job, int64_t tile) {
  const int64_t first = tile * kTile, first_row = first / job.row_vectors;
  const uint32_t first_column = first - first_row * job.row_vectors;
  const int count = min(job.vectors - first, int64_t{kTile});

  // All ids come first, so that no load of a row waits for the check of another.
  const Vector* from[kLoadsInFlight];
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const uint32_t at = first_column + min(i * kThreads + int(threadIdx.x), count - 1);
    const int64_t id = job.ids[first_row + at / job.row_vectors];
    if (id < 0 || id >= job.source_rows) {
      fail_on_device("take_rows", "an id is out of range", "%s: no row %lld among %lld\n", id,
                     job.source_rows);
    }
    from[i] =
        reinterpret_cast<const Vector*>(job.source + id * job.source_stride) + at % job.row_vectors;
  }
  Vector values[kLoadsInFlight];
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) values[i] = *from[i];
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const int at = i * kThreads + threadIdx.x;
    if (at < count) reinterpret_cast<Vector*>(job.out)[first + at] = values[i];
  }
}

__global__ void __launch_bounds__(kThreads) take_rows_kernel(const __grid_constant__ Jobs jobs) {
  int index = 0;
  for (int64_t tile = blockIdx.x; tile < jobs.tiles_before(jobs.count); tile += gridDim.x) {
    while (tile >= jobs.items[index].end_tile) ++index;
    const Job& job = jobs.items[index];
    const int64_t own_tile = tile - jobs.tiles_before(index);
    switch (job.vector_bytes) {
      case 16:
        copy_tile<uint4>(job, own_tile);
        break;
      case 8:
        copy_tile<uint2>(job, own_tile);
        break;
      case 4:
        copy_tile<uint32_t>(job, own_tile);
        break;
      case 2:
        copy_tile<uint16_t>(job, own_tile);
        break;
      default:
        copy_tile<uint8_t>(job, own_tile);
    }
  }
}

// Collects jobs, and launches them whenever the argument is full.
class Launcher {
 public:
  Launcher(const Device& device, int64_t most_blocks)
      : device_(device), most_blocks_(most_blocks) {}

  void add(Job job) {
    job.end_tile = jobs_.tiles_before(jobs_.count) + ceil_div(job.vectors, kTile);
    jobs_.items[jobs_.count++] = job;
    if (jobs_.count == Jobs::kMost) flush();
  }

  void flush() {
    const int64_t blocks = std::min(jobs_.tiles_before(jobs_.count), most_blocks_);
    device_.launch(take_rows_kernel, blocks, kThreads, 0, jobs_);
    jobs_.count = 0;
  }

 private:
  const Device& device_;
  int64_t most_blocks_;
  Jobs jobs_{};
};

// The results, and the rows of the sources, are contiguous.
void take_rows(int64_t host_blocks, List<Tensor> outs, List<Tensor> sources, List<Tensor> ids) {
  const Device device(outs.at(0).device());
  Launcher from_device(device, INT32_MAX), from_host(device, host_blocks);
  for (size_t i = 0; i < outs.size(); ++i) {
    const Tensor out = outs[i], source = sources[i];
    const int64_t bytes = row_bytes(out);
    if (bytes == 0 || out.size(0) == 0) continue;
    check(bytes <= INT32_MAX, "take_rows: a row of ", bytes, " bytes is too long");

    void* rows = source.data();
    const bool is_on_host = !source.shares_device(out);
    if (is_on_host) check_cuda(cudaHostGetDevicePointer(&rows, rows, 0));
    const int64_t stride = source.stride(0) * source.element_size();
    const uint64_t offsets = uintptr_t(rows) | uintptr_t(out.data()) | stride | bytes | 16;
    const uint32_t vector_bytes = offsets & -offsets, row_vectors = bytes / vector_bytes;
    (is_on_host ? from_host : from_device)
        .add({static_cast<const char*>(rows), ids[i].data<int64_t>(), out.data<char>(),
              source.size(0), stride, out.size(0) * row_vectors, 0, row_vectors, vector_bytes});
  }
  from_device.flush();
  from_host.flush();
}

}  // namespace

PYG_EXPORT(take_rows, take_rows)

}  // namespace pyg::features
