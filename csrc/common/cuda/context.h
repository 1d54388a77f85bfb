#pragma once

#include <cuda.h>
#include <dlfcn.h>

namespace pyg {

// The calling thread's context, which the runtime neither shows nor brings back. The driver is
// looked up and not linked, so that the library loads without one; there is then no context.
class CurrentContext {
 public:
  CurrentContext() {
    static const auto get = find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    if (!get || get(&context_) != CUDA_SUCCESS) context_ = nullptr;
  }

  // Only while it is still current.
  bool is_on(int index) const {
    static const auto get_device = find<CUresult(CUdevice*)>("cuCtxGetDevice");
    CUdevice device;
    return context_ && get_device(&device) == CUDA_SUCCESS && device == index;
  }

  void restore() const {
    static const auto set = find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
    if (set) set(context_);
  }

 private:
  template <class Function>
  static Function* find(const char* name) {
    void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return driver ? reinterpret_cast<Function*>(dlsym(driver, name)) : nullptr;
  }

  CUcontext context_;
};

}  // namespace pyg
