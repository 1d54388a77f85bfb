#pragma once

#include <cstdint>

#include "common/cpu/pages.h"
#include "common/export.h"

namespace pyg::cpu {

// For results whose size only the kernel finds out. The argument is a Python function that makes an
// int64 tensor of a given length, keeps it, and returns its address.
class Results {
 public:
  explicit Results(ArgumentReader& reader) : allocate_(reader.read<TVMFFIAny>().v_obj) {}

  // Only for the thread that Python called.
  int64_t* add(int64_t length) const {
    TVMFFIAny argument{}, address{};
    argument.type_index = kTVMFFIInt;
    argument.v_int64 = length;
    if (const int status = TVMFFIFunctionCall(allocate_, &argument, 1, &address)) {
      throw PythonError{status};
    }
    const auto data = reinterpret_cast<int64_t*>(address.v_int64);
    prefer_huge_pages(data, length * sizeof(int64_t));
    return data;
  }

 private:
  TVMFFIObjectHandle allocate_;
};

}  // namespace pyg::cpu
