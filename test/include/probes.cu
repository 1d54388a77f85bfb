// Each kernel runs the primitives once, and writes out what they left in shared memory or
// registers.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <pyg_lib/copy.cuh>

namespace {

using pyg::Fetch;
using tvm::ffi::TensorView;

constexpr int kThreads = 128;

// Thread t copies source[t] to `kBytes` into its slot. `slots` is shared memory before and after.
template <int kBytes, Fetch kFetch>
__global__ void copy(const uint8_t* source, const uint8_t* valid, uint8_t* slots) {
  constexpr int kSlotBytes = 48;
  __shared__ alignas(16) uint8_t shared[kThreads][kSlotBytes];
  const int t = threadIdx.x;
  for (int i = 0; i < kSlotBytes; ++i) shared[t][i] = slots[t * kSlotBytes + i];
  pyg::copy_async<kBytes, kFetch>(&shared[t][kBytes], valid[t] ? source + t * kBytes : nullptr,
                                  valid[t]);
  pyg::commit_group();
  pyg::wait_group<0>();
  for (int i = 0; i < kSlotBytes; ++i) slots[t * kSlotBytes + i] = shared[t][i];
}

// Commits `kPending` + 1 groups, of which the first `filled` hold a copy. `oldest` gets the first
// group right after the wait that covers only it. `all` gets every group, as another warp sees it.
template <int kPending>
__global__ void wait_for_oldest(const int4* source, int4* oldest, int4* all, int filled) {
  __shared__ int4 shared[kPending + 1][kThreads];
  const int t = threadIdx.x, mirror = kThreads - 1 - t;
  const auto place = [](int group, int thread) {
    return (group * gridDim.x + blockIdx.x) * kThreads + thread;
  };
  for (int group = 0; group <= kPending; ++group) shared[group][t] = {-1, -1, -1, -1};
  for (int group = 0; group <= kPending; ++group) {
    if (group < filled) pyg::copy_async<16>(&shared[group][t], source + place(group, t));
    pyg::commit_group();
  }
  pyg::wait_group<kPending>();
  oldest[place(0, t)] = shared[0][t];
  pyg::wait_group<0>();
  __syncthreads();
  for (int group = 0; group <= kPending; ++group) all[place(group, mirror)] = shared[group][mirror];
}

// `tile` has a row of 8 elements for each thread, and thread t names the row `rows[t]`.
template <bool kTransposed>
__global__ void load(const int4* tile, const int* rows, uint32_t* out) {
  __shared__ int4 shared[kThreads];
  const int t = threadIdx.x;
  shared[t] = tile[t];
  __syncthreads();
  uint32_t registers[4];
  pyg::load_matrices<kTransposed>(registers, &shared[rows[t]]);
  for (int i = 0; i < 4; ++i) out[4 * t + i] = registers[i];
}

template <class A, class B, class C, class... Rest>
void launch(void (*kernel)(A*, B*, C*, Rest...), int blocks, TensorView a, TensorView b,
            TensorView c, Rest... rest) {
  const auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, a.device().device_id));
  kernel<<<blocks, kThreads, 0, stream>>>(static_cast<A*>(a.data_ptr()),
                                          static_cast<B*>(b.data_ptr()),
                                          static_cast<C*>(c.data_ptr()), rest...);
  if (const cudaError_t status = cudaGetLastError()) {
    TVM_FFI_THROW(RuntimeError) << cudaGetErrorString(status);
  }
}

template <Fetch kFetch>
auto copy_of(int64_t bytes) {
  return bytes == 4 ? copy<4, kFetch> : bytes == 8 ? copy<8, kFetch> : copy<16, kFetch>;
}

void run_copy(TensorView source, TensorView valid, TensorView slots, bool around) {
  const auto choose = around ? copy_of<Fetch::kAround> : copy_of<Fetch::kExact>;
  launch(choose(source.size(1)), 1, source, valid, slots);
}

void run_wait(TensorView source, TensorView oldest, TensorView all, int filled) {
  const decltype(&wait_for_oldest<0>) kernels[] = {wait_for_oldest<0>, wait_for_oldest<1>,
                                                   wait_for_oldest<2>, wait_for_oldest<3>};
  launch(kernels[source.size(0) - 1], source.size(1), source, oldest, all, filled);
}

void run_load(TensorView tile, TensorView rows, TensorView out, bool transposed) {
  launch(transposed ? load<true> : load<false>, 1, tile, rows, out);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(copy, run_copy);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(wait, run_wait);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(load, run_load);
