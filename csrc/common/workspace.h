// Memory from torch's allocator, for one call. On a GPU it may be freed as soon as its kernels are
// launched: the allocator hands it on in the order of the stream.
#pragma once

#include <tvm/ffi/extra/c_env_api.h>

#include <cstdint>

#include "common/export.h"

namespace pyg {

class Workspace {
 public:
  // Bytes on the device of `like`. With none, `data` is null.
  Workspace(Tensor like, int64_t bytes) {
    if (bytes > 0) allocate(like, {kDLUInt, 8, 1}, 1, &bytes);
  }

  // A matrix with the dtype and device of `like`.
  Workspace(Tensor like, int64_t rows, int64_t columns) {
    int64_t shape[] = {rows, columns};
    allocate(like, like.raw().dtype, 2, shape);
  }

  // A vector of int32 on the device of `like`.
  static Workspace ints(Tensor like, int64_t length) { return {like, {kDLInt, 32, 1}, length}; }

  ~Workspace() {
    if (handle_) TVMFFIObjectDecRef(handle_);
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  operator Tensor() const {
    return Tensor(handle_ ? TVMFFITensorGetDLTensorPtr(handle_) : nullptr);
  }

  template <class T = void>
  T* data() const {
    return operator Tensor().data<T>();
  }

 private:
  Workspace(Tensor like, DLDataType dtype, int64_t length) { allocate(like, dtype, 1, &length); }

  void allocate(Tensor like, DLDataType dtype, int rank, int64_t* shape) {
    DLTensor prototype{nullptr, like.raw().device, rank, dtype, shape, nullptr, 0};
    if (TVMFFIEnvTensorAlloc(&prototype, &handle_)) throw PendingError();
  }

  TVMFFIObjectHandle handle_ = nullptr;
};

}  // namespace pyg
