// Results whose size only the kernel finds out. It reports their lengths and returns a `Writer`,
// which Python calls with the tensors that it has then made. A call back into Python would be
// shorter, but signal handlers would run inside it, and tvm-ffi does not carry their exceptions.
#pragma once

#include <cstdint>
#include <new>
#include <utility>

#include "common/cpu/pages.h"
#include "common/export.h"

namespace pyg::cpu {

// The int64 vectors that Python has made, in the order of their lengths.
class Results {
 public:
  explicit Results(ArgumentReader reader) : reader_(reader) {}

  int64_t* next() {
    const auto result = reader_.read<Tensor>();
    prefer_huge_pages(result);
    return result.data<int64_t>();
  }

 private:
  ArgumentReader reader_;
};

// Hands `write(results)` to Python, which owns it from then on. It outlives the kernel's
// arguments, so it must not read them.
class Writer {
 public:
  template <class Write>
  explicit Writer(Write write) {
    const auto call = [](void* self, const TVMFFIAny* arguments, int32_t count, TVMFFIAny*) {
      return report_errors([&] { (*static_cast<Write*>(self))(Results({arguments, count})); });
    };
    const auto destroy = [](void* self) { delete static_cast<Write*>(self); };
    if (TVMFFIFunctionCreate(new Write(std::move(write)), call, destroy, &function_)) {
      throw std::bad_alloc();
    }
  }

  void return_to(TVMFFIAny* result) const {
    result->type_index = kTVMFFIFunction;
    result->v_obj = static_cast<TVMFFIObject*>(function_);
  }

 private:
  TVMFFIObjectHandle function_;
};

}  // namespace pyg::cpu
