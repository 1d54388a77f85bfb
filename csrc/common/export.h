// Exports plain C++ functions to Python. Only tvm-ffi's C interface is used: unlike its C++ one,
// it is the same in every release, so one binary serves them all.
#pragma once

#include <tvm/ffi/c_api.h>

#include <cstdint>
#include <exception>
#include <new>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "common/check.h"
#include "common/tensor.h"
#include "common/trace.h"

namespace pyg {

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
    } else if constexpr (std::is_constructible_v<T, ArgumentReader&>) {
      return T(*this);
    } else {
      check(!done(), "pyg_lib: a kernel got too few arguments; rebuild the package");
      const TVMFFIAny& value = *next_++;
      const int type = value.type_index;
      if constexpr (std::is_same_v<T, double>) {
        if (type == kTVMFFIFloat) return value.v_float64;
      } else if constexpr (std::is_same_v<T, std::string_view>) {
        if (type == kTVMFFIRawStr) return value.v_c_str;
        if (type == kTVMFFISmallStr) return {value.v_bytes, value.small_str_len};
        if (type == kTVMFFIStr) {
          const TVMFFIByteArray& text = *TVMFFIBytesGetByteArrayPtr(value.v_obj);
          return {text.data, text.size};
        }
      } else if constexpr (std::is_same_v<T, Tensor>) {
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

// A parameter that arrives as its length, and then each of its items.
template <class T>
struct List : std::vector<T> {
  explicit List(ArgumentReader& reader) {
    for (auto left = reader.read<size_t>(); left > 0; --left) this->push_back(reader.read<T>());
  }
};

// Runs `body`, and returns the status that tells Python whether to raise what it has thrown.
template <class Body>
int report_errors(Body body) noexcept {
  try {
    body();
    return 0;
  } catch (const PendingError&) {
  } catch (const BadIndex& error) {
    TVMFFIErrorSetRaisedFromCStr("IndexError", error.what());
  } catch (const std::bad_alloc&) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", "pyg_lib: a kernel ran out of host memory");
  } catch (const std::exception& error) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
  }
  return -1;
}

namespace detail {

template <class Result, class... Parameters>
void call(Result (*function)(Parameters...), ArgumentReader reader, TVMFFIAny* result) {
  // Braces evaluate from left to right.
  std::tuple<std::decay_t<Parameters>...> arguments{reader.read<std::decay_t<Parameters>>()...};
  check(reader.done(), "pyg_lib: a kernel got too many arguments; rebuild the package");
  if constexpr (std::is_void_v<Result>) {
    std::apply(function, std::move(arguments));
  } else if constexpr (std::is_class_v<Result>) {
    std::apply(function, std::move(arguments)).return_to(result);
  } else {
    result->v_int64 = std::apply(function, std::move(arguments));
    result->type_index = kTVMFFIInt;
  }
}

}  // namespace detail
}  // namespace pyg

// Makes `function` callable as `library.name(...)`. It returns nothing, an integer or a
// `cpu::Writer`, and takes tensors, numbers, booleans, enums, strings, and classes that build
// themselves from an `ArgumentReader`. A last parameter of `std::vector<Tensor>` takes all the
// rest.
#define PYG_EXPORT(name, function)                                           \
  extern "C" __attribute__((visibility("default"))) int __tvm_ffi_##name(    \
      void*, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) { \
    return ::pyg::report_errors([&] {                                        \
      ::pyg::Trace::mine().add(#name);                                       \
      ::pyg::detail::call(function, {arguments, count}, result);             \
    });                                                                      \
  }
