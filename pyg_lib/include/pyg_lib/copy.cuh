// The four instructions that carry operands from global memory to the tensor cores:
//
//   copy_async      global -> shared memory, in the background
//   commit_group    closes a group of such copies
//   wait_group      waits for the older groups
//   load_matrices   shared memory -> registers, laid out for `mma.sync`
//
// Needs C++17 and compute capability 8.0. `pyg_lib.include_dir()` gives the folder to include.
// The compiler moves no load or store across any of the four.
#pragma once

#include <cstdint>

namespace pyg {

// The 32-bit address by which PTX names a pointer into shared memory.
__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// What L2 fetches: the bytes that are asked for, or the 256 around them. The latter pays when the
// neighbours are wanted soon after.
enum class Fetch { kExact, kAround };

// Starts a copy of `kBytes`, to which both pointers must be aligned. Unless `valid`, it writes
// zeros and reads nothing. Leave both places alone until `wait_group` has covered the copy.
template <int kBytes, Fetch kFetch = Fetch::kExact>
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16,
                "copy_async: 'kBytes' must be 4, 8 or 16");
#define PYG_COPY(qualifiers)                                                               \
  asm volatile("cp.async" qualifiers " [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), \
               "l"(global), "n"(kBytes), "r"(valid ? kBytes : 0)                           \
               : "memory")
  constexpr bool kBypassesL1 = kBytes == 16;  // No other size can.
  if constexpr (kBypassesL1 && kFetch == Fetch::kAround) PYG_COPY(".cg.shared.global.L2::256B");
  if constexpr (kBypassesL1 && kFetch == Fetch::kExact) PYG_COPY(".cg.shared.global");
  if constexpr (!kBypassesL1 && kFetch == Fetch::kAround) PYG_COPY(".ca.shared.global.L2::256B");
  if constexpr (!kBypassesL1 && kFetch == Fetch::kExact) PYG_COPY(".ca.shared.global");
#undef PYG_COPY
}

// Closes a group: this thread's copies since the last commit, even if there are none. The copies
// of a group land in any order.
__device__ __forceinline__ void commit_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's newest `kPending` groups; uncommitted copies are in no group.
// Other threads may read what has arrived only after a barrier.
template <int kPending>
__device__ __forceinline__ void wait_group() {
  static_assert(kPending >= 0, "wait_group: 'kPending' must not be negative");
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// A whole warp loads four 8 x 8 matrices of 16-bit elements. Lane 8i + r names row r of matrix i:
// 16 aligned bytes of shared memory. Lane 4r + c receives in `out[i]` the elements 2c (low half)
// and 2c + 1 of row r, or of column r if `kTransposed`.
template <bool kTransposed = false>
__device__ __forceinline__ void load_matrices(uint32_t (&out)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

}  // namespace pyg
