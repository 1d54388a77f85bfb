// Locks host memory where it lies, so that kernels can read it. Torch can only pin a copy.
#include "common/cuda/launch.h"
#include "common/export.h"

namespace pyg::features {
namespace {

bool lock_pages(int index, int64_t address, int64_t bytes) {
  const Device device(index);
  const cudaError_t status = cudaHostRegister(reinterpret_cast<void*>(address), bytes,
                                              cudaHostRegisterPortable | cudaHostRegisterMapped);
  cudaGetLastError();  // A refusal is no fault, so the next launch must not report it.
  return status == cudaSuccess;
}

void unlock_pages(int index, int64_t address) {
  const Device device(index);
  check_cuda(cudaDeviceSynchronize());  // A kernel may still read them.
  check_cuda(cudaHostUnregister(reinterpret_cast<void*>(address)));
}

}  // namespace

PYG_EXPORT(lock_pages, lock_pages)
PYG_EXPORT(unlock_pages, unlock_pages)

}  // namespace pyg::features
