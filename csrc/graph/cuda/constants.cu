// Writes a few integers of the host to the device. They travel as a kernel's argument, which a CUDA
// graph keeps, while a copy would be replayed from host memory that is long freed.
#include <algorithm>

#include "common/cuda/launch.h"
#include "common/export.h"

namespace pyg::graph {
namespace {

constexpr int kThreads = 256;

template <int kSize>
struct Values {
  int32_t count, items[kSize];
};

template <int kSize>
__global__ void __launch_bounds__(kThreads)
    constants_kernel(const __grid_constant__ Values<kSize> values, int32_t* const out) {
  for (int i = threadIdx.x; i < values.count; i += kThreads) out[i] = values.items[i];
}

template <int kSize>
void write(Tensor from, Tensor out) {
  const Device device(out.device());
  for (int64_t first = 0; first < from.size(0); first += kSize) {
    Values<kSize> values{int32_t(std::min<int64_t>(kSize, from.size(0) - first)), {}};
    std::copy_n(from.data<int32_t>() + first, values.count, values.items);
    device.launch(constants_kernel<kSize>, 1, kThreads, 0, values, out.data<int32_t>() + first);
  }
}

// A launch takes longer with a larger argument, which may have 32 KB.
void constants(Tensor out, Tensor from) {
  from.size(0) <= 1000 ? write<1000>(from, out) : write<8000>(from, out);
}

}  // namespace

PYG_EXPORT(constants, constants)

}  // namespace pyg::graph
