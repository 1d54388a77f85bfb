#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "common/cpu/pages.h"

namespace pyg::sampler {

template <class T>
struct BufferAllocator {
  using value_type = T;

  BufferAllocator() = default;
  template <class U>
  BufferAllocator(BufferAllocator<U>) {}

  T* allocate(size_t count) {
    T* data = std::allocator<T>().allocate(count);
    cpu::prefer_huge_pages(data, count * sizeof(T));
    return data;
  }
  void deallocate(T* data, size_t count) { std::allocator<T>().deallocate(data, count); }
  void construct(T*) {}

  bool operator==(BufferAllocator) const { return true; }
  bool operator!=(BufferAllocator) const { return false; }
};

// A vector that leaves new items unset, so that the threads that fill it also fault it in.
template <class T>
using Buffer = std::vector<T, BufferAllocator<T>>;

}  // namespace pyg::sampler
