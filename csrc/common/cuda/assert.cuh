#pragma once

#include <cstdio>

// What `assert` calls. NDEBUG hides its declaration, but our checks belong in every build.
extern "C" __host__ __device__ void __assert_fail(const char* message, const char* file,
                                                  unsigned line, const char* function) noexcept
    __attribute__((noreturn));

namespace pyg {

// Prints the offending values and trips a device assertion, as a bad index does in torch. `details`
// is a format for `op` and then the values, each as %lld.
template <class... Values>
[[noreturn]] __device__ __forceinline__ void fail_on_device(const char* op, const char* rule,
                                                            const char* details, Values... values) {
  printf(details, op, static_cast<long long>(values)...);
  __assert_fail(rule, "pyg_lib", 0, op);
}

}  // namespace pyg
