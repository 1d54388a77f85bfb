// Accesses that tell the caches what to keep.
#pragma once

#include <pyg_lib/copy.cuh>
#include <tuple>

#include "common/cuda/scalar.cuh"

namespace pyg::reduction {

// What CUDA's intrinsics take in place of a V.
template <class V>
using Bits = std::tuple_element_t<(sizeof(V) > 2) + sizeof(V) / 8,
                                  std::tuple<uint16_t, uint32_t, uint2, uint4>>;

// These two mark their line as the first to go.
template <class V>
__device__ __forceinline__ V load_streaming(const V* from) {
  const Bits<V> bits = __ldcs(reinterpret_cast<const Bits<V>*>(from));
  V vector;
  memcpy(&vector, &bits, sizeof(V));
  return vector;
}

template <class V>
__device__ __forceinline__ void store_streaming(V* to, const V& vector) {
  Bits<V> bits;
  memcpy(&bits, &vector, sizeof(V));
  __stcs(reinterpret_cast<Bits<V>*>(to), bits);
}

// Starts a load into L2, which holds no register while it waits.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// `copy_async` of 16 bytes, but through L1. Past it, all SMs would queue at one slice of L2 for the
// row of a hub.
__device__ __forceinline__ void copy_async_cached(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(valid ? 16 : 0)
               : "memory");
}

}  // namespace pyg::reduction
