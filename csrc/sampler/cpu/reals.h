#pragma once

#include <cstdint>
#include <type_traits>

#include "common/cpu/scalar.h"
#include "sampler/cpu/graph.h"

namespace pyg::sampler {

// A vector of any real dtype and stride, read where it lies, or none at all.
class Reals : public Named {
 public:
  // An unsigned integer arrives as the signed one of its width, and a flag.
  explicit Reals(ArgumentReader& reader)
      : Named(reader), tensor_(reader.read<Tensor>()), is_unsigned_(reader.read<bool>()) {}

  explicit operator bool() const { return static_cast<bool>(tensor_); }

  int64_t size() const { return tensor_.size(0); }
  const void* address(int64_t i) const {
    return tensor_.data<char>() + i * tensor_.stride(0) * tensor_.element_size();
  }

  // Calls `body(read)`, where `read(i)` is entry i as a double, an int64_t or a uint64_t.
  template <class Body>
  void with_reader(Body body) const {
    const auto read_as = [&](auto stored, auto wide) {
      body([data = tensor_.data<decltype(stored)>(), stride = tensor_.stride(0)](int64_t i) {
        return static_cast<decltype(wide)>(data[i * stride]);
      });
    };
    const auto read_integer = [&](auto zero) {
      if (!is_unsigned_) return read_as(zero, int64_t{});
      read_as(std::make_unsigned_t<decltype(zero)>{}, uint64_t{});
    };
    const DType dtype = tensor_.dtype();
    if (dtype == DType::kInt64) return read_integer(int64_t{});
    if (dtype == DType::kInt32) return read_integer(int32_t{});
    if (dtype == DType::kInt16) return read_integer(int16_t{});
    if (dtype == DType::kInt8) return read_integer(int8_t{});
    cpu::with_floating_type(dtype, [&](auto zero) { read_as(zero, double{}); });
  }

 private:
  Tensor tensor_;
  bool is_unsigned_;
};

}  // namespace pyg::sampler
