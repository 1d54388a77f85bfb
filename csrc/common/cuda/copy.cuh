// The four instructions that carry operands from global memory to the tensor cores.
#pragma once

#include <cstdint>

namespace pyg {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// What L2 fetches: the bytes that are asked for, or the 256 around them.
enum class Fetch { kExact, kAround };

// Starts a copy of 4, 8 or 16 aligned bytes. Unless `valid`, writes zeros and reads nothing.
template <int kBytes, Fetch kFetch>
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid) {
#define PYG_COPY(qualifiers)                                                               \
  asm volatile("cp.async" qualifiers " [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), \
               "l"(global), "n"(kBytes), "r"(valid ? kBytes : 0))
  constexpr bool kBypassesL1 = kBytes == 16;  // No other size can.
  if constexpr (kBypassesL1 && kFetch == Fetch::kAround) PYG_COPY(".cg.shared.global.L2::256B");
  if constexpr (kBypassesL1 && kFetch == Fetch::kExact) PYG_COPY(".cg.shared.global");
  if constexpr (!kBypassesL1 && kFetch == Fetch::kAround) PYG_COPY(".ca.shared.global.L2::256B");
  if constexpr (!kBypassesL1 && kFetch == Fetch::kExact) PYG_COPY(".ca.shared.global");
#undef PYG_COPY
}

// Closes a group: this thread's copies since the last commit, even if there are none.
__device__ __forceinline__ void commit_group() { asm volatile("cp.async.commit_group;"); }

// Waits for all but this thread's newest `kPending` groups. Other threads need a barrier after it.
template <int kPending>
__device__ __forceinline__ void wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// A warp loads four 8 x 8 matrices of 16-bit elements. Lane 8i + r names row r of matrix i. Lane
// 4r + c receives in `out[i]` the elements 2c and 2c + 1 of row r, or of column r if `kTransposed`.
template <bool kTransposed>
__device__ __forceinline__ void load_matrices(uint32_t (&out)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
  }
}

}  // namespace pyg
