#pragma once

#include <cstdint>

#include "common/export.h"
#include "common/portable.h"

namespace pyg::sampler {

// `count` edges from `start` on.
struct Range {
  int64_t start, count;

  constexpr int64_t end() const { return start + count; }
};

// A vector of any integer dtype and stride, read where it lies: a copy would cost in proportion to
// the graph. The dtype is a branch that always goes one way, which the cache misses hide.
class Indices {
 public:
  Indices() = default;
  Indices(const int64_t* data, int64_t size)
      : data_(reinterpret_cast<const char*>(data)), size_(size), step_(sizeof *data) {}

  // `None` arrives as an absent vector.
  explicit Indices(ArgumentReader& reader) {
    if (const auto tensor = reader.read<Tensor>()) {
      data_ = tensor.data<char>();
      size_ = tensor.size(0);
      step_ = tensor.stride(0) * tensor.element_size();
      dtype_ = tensor.dtype();
    }
  }

  constexpr explicit operator bool() const { return size_ >= 0; }

  constexpr int64_t size() const { return size_; }
  PYG_PORTABLE const void* address(int64_t i) const { return data_ + i * step_; }

  PYG_PORTABLE int64_t operator[](int64_t i) const {
    if (dtype_ == DType::kInt64) return load<int64_t>(i);
    if (dtype_ == DType::kInt32) return load<int32_t>(i);
    if (dtype_ == DType::kInt16) return load<int16_t>(i);
    return dtype_ == DType::kInt8 ? load<int8_t>(i) : load<uint8_t>(i);
  }

  PYG_PORTABLE Indices slice(Range range) const {
    Indices part = *this;
    part.data_ += range.start * step_;
    part.size_ = range.count;
    return part;
  }

 private:
  template <class T>
  PYG_PORTABLE T load(int64_t i) const {
    return *static_cast<const T*>(address(i));
  }

  const char* data_ = nullptr;
  int64_t size_ = -1;
  int64_t step_ = 0;
  DType dtype_ = DType::kInt64;
};

PYG_PORTABLE bool is_outside(int64_t id, int64_t size) {
  return static_cast<uint64_t>(id) >= static_cast<uint64_t>(size);
}

// The first i in [0, count) that is not `before(i)`. All that are must come first.
template <class Before>
PYG_PORTABLE int64_t partition_point(int64_t count, Before before) {
  int64_t low = 0, high = count;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace pyg::sampler
