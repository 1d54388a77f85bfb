// out[i] = x[index[i]] on pyg_lib's copy primitives. `gather_rows.py` compiles and calls it.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <pyg_lib/copy.cuh>

namespace {

using Piece = uint4;  // The most that one copy moves.
constexpr int kThreads = 256, kStages = 4, kSteps = 16;
constexpr int64_t kBlockPieces = kThreads * kSteps;

// Each thread moves `kSteps` pieces through a ring, with its loads running ahead of its stores.
// It reads only what it copied itself, so it needs no barrier.
__global__ void gather(const Piece* x, const int64_t* index, Piece* out, int64_t rows,
                       int64_t row_pieces, int64_t out_pieces) {
  __shared__ Piece ring[kStages][kThreads];
  const int64_t first = blockIdx.x * kBlockPieces + threadIdx.x;

  const auto fetch = [&](int step) {
    const int64_t piece = first + step * kThreads;
    if (step < kSteps && piece < out_pieces) {
      const int64_t row = index[piece / row_pieces];
      const bool exists = 0 <= row && row < rows;
      const Piece* source = exists ? x + row * row_pieces + piece % row_pieces : x;
      pyg::copy_async<sizeof(Piece)>(&ring[step % kStages][threadIdx.x], source, exists);
    }
    pyg::commit_group();  // Even an empty one, since `wait_group` counts groups.
  };

  for (int step = 0; step < kStages - 1; ++step) fetch(step);
  for (int step = 0; step < kSteps; ++step) {
    fetch(step + kStages - 1);
    pyg::wait_group<kStages - 1>();
    const int64_t piece = first + step * kThreads;
    if (piece < out_pieces) out[piece] = ring[step % kStages][threadIdx.x];
  }
}

// `x` and `out` are contiguous matrices of bytes.
void launch(tvm::ffi::TensorView x, tvm::ffi::TensorView index, tvm::ffi::TensorView out) {
  const int64_t row_pieces = x.size(1) / sizeof(Piece), out_pieces = out.size(0) * row_pieces;
  const auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, x.device().device_id));
  gather<<<(out_pieces + kBlockPieces - 1) / kBlockPieces, kThreads, 0, stream>>>(
      static_cast<const Piece*>(x.data_ptr()), static_cast<const int64_t*>(index.data_ptr()),
      static_cast<Piece*>(out.data_ptr()), x.size(0), row_pieces, out_pieces);
  if (const cudaError_t status = cudaGetLastError()) {
    TVM_FFI_THROW(RuntimeError) << "gather_rows: " << cudaGetErrorString(status);
  }
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(gather_rows, launch);
