// Exports plain C++ functions to Python. Only tvm-ffi's C interface is used: unlike its C++ one,
// it is the same in every release, so one binary serves them all.
#pragma once

#include <tvm/ffi/c_api.h>

#include <cstdint>
#include <exception>
#include <tuple>
#include <type_traits>
#include <vector>

#include "common/check.h"
#include "common/tensor.h"

namespace pyg {
namespace detail {

class ArgumentReader {
 public:
  ArgumentReader(const TVMFFIAny* arguments, int count)
      : next_(arguments), end_(arguments + count) {}

  bool done() const { return next_ == end_; }

  template <class T>
  T read() {
    if constexpr (std::is_same_v<T, std::vector<Tensor>>) {
      T tensors;
      tensors.reserve(end_ - next_);
      while (!done()) tensors.push_back(read<Tensor>());
      return tensors;
    } else {
      check(!done(), "pyg_lib: a kernel got too few arguments; rebuild the package");
      const TVMFFIAny& value = *next_++;
      const int type = value.type_index;
      if constexpr (std::is_same_v<T, Tensor>) {
        if (type == kTVMFFINone) return Tensor();
        if (type == kTVMFFIDLTensorPtr) return Tensor(static_cast<DLTensor*>(value.v_ptr));
        if (type == kTVMFFITensor) return Tensor(TVMFFITensorGetDLTensorPtr(value.v_obj));
      } else {
        static_assert(std::is_integral_v<T> || std::is_enum_v<T>);
        if (type == kTVMFFIInt || type == kTVMFFIBool) return static_cast<T>(value.v_int64);
      }
      fail("pyg_lib: a kernel got an argument of the wrong type; rebuild the package");
    }
  }

 private:
  const TVMFFIAny* next_;
  const TVMFFIAny* end_;
};

template <class Result, class... Parameters>
int call(Result (*function)(Parameters...), ArgumentReader reader, TVMFFIAny* result) noexcept {
  try {
    // Braces evaluate from left to right.
    std::tuple<std::decay_t<Parameters>...> arguments{reader.read<std::decay_t<Parameters>>()...};
    check(reader.done(), "pyg_lib: a kernel got too many arguments; rebuild the package");
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, arguments);
    } else {
      result->v_int64 = std::apply(function, arguments);
      result->type_index = kTVMFFIInt;
    }
    return 0;
  } catch (const std::exception& error) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
    return -1;
  }
}

}  // namespace detail
}  // namespace pyg

// Makes `function` callable as `library.name(...)`. It takes tensors, integers, booleans and enums,
// and returns nothing or an integer. A last parameter of `std::vector<Tensor>` takes all the rest.
#define PYG_EXPORT(name, function)                                           \
  extern "C" __attribute__((visibility("default"))) int __tvm_ffi_##name(    \
      void*, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) { \
    return ::pyg::detail::call(function, {arguments, count}, result);        \
  }
