// Tiles in shared memory: their layout, and how a block fills them from rows of any alignment.
#pragma once

#include <cutlass/array.h>

#include <algorithm>
#include <cute/swizzle.hpp>
#include <pyg_lib/copy.cuh>

#include "matmul/cuda/mainloop/row_index.cuh"
#include "matmul/cuda/mainloop/tiling.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

template <class Storage>
__device__ __forceinline__ Storage& shared_storage() {
  extern __shared__ __align__(1024) char shared_bytes[];  // The period of the swizzle.
  return *reinterpret_cast<Storage*>(shared_bytes);
}

template <class T>
__device__ __forceinline__ T* rows_below(T* pointer, unsigned rows, unsigned stride) {
  const unsigned stride_bytes = stride * sizeof(T);
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) + uint64_t{rows} * stride_bytes);
}

// `threadIdx.x`, read anew. The compiler would otherwise keep the addresses for every alignment in
// registers throughout a kernel, and spill.
__device__ __forceinline__ unsigned fresh_thread_index() {
  unsigned index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < 1024);
  return index;
}

__device__ __forceinline__ int fresh_lane() { return fresh_thread_index() % 32; }

// Calls `body` with `bytes` as a constant. Alignment is a uniform branch and not a template
// parameter of the kernels, which would multiply their number by four for every operand.
template <class T, class Body>
__device__ __forceinline__ void with_vector_bytes(int bytes, Body body) {
  if (bytes == 16) return body(cute::Int<16>{});
  if constexpr (sizeof(T) < 8) {
    if (bytes == 8) return body(cute::Int<8>{});
  }
  if constexpr (sizeof(T) < 4) {
    if (bytes == 4) return body(cute::Int<4>{});
  }
  body(cute::Int<sizeof(T)>{});
}

// The elements that a thread copies at once from rows that are aligned to kBytes.
template <class T, int kBytes>
constexpr int kCopyVector = std::max(kBytes, 4) / sizeof(T);

// `copy_async`, extended to the pairs of 16-bit elements that it cannot move because they straddle
// a word. Those go through registers. `left` elements remain in the row, maybe just one.
// What lies around consecutive rows is wanted soon after; around gathered ones it may never be.
template <int kBytes, Fetch kFetch = Fetch::kAround>
__device__ __forceinline__ void copy_or_zero(void* shared, const void* global, bool valid,
                                             int left) {
  if constexpr (kBytes == 2) {
    const auto* halves = static_cast<const uint16_t*>(global);
    const uint32_t low = valid ? __ldg(halves) : 0,
                   high = valid && left > 1 ? __ldg(halves + 1) : 0;
    *static_cast<uint32_t*>(shared) = __byte_perm(low, high, 0x5410);
  } else {
    copy_async<kBytes, kFetch>(shared, global, valid);
  }
}

// Starts copying `count` elements, with kThreads neighbouring threads.
template <int kThreads, class T>
__device__ __forceinline__ void copy_vector(T* shared, const T* global, int count,
                                            int vector_bytes) {
  with_vector_bytes<T>(vector_bytes, [&](auto bytes) {
    constexpr int kBytes = decltype(bytes)::value, kVector = kCopyVector<T, kBytes>;
#pragma unroll 1
    for (int i = fresh_thread_index() % kThreads * kVector; i < count; i += kThreads * kVector) {
      copy_or_zero<kBytes>(shared + i, global + i, true, count - i);
    }
  });
}

// A kRows x kColumns matrix, cut into panels at most 128 bytes wide. Within a panel, units of
// kUnit elements are swizzled, so that one column of units covers all banks.
template <class T, int kRows_, int kColumns_, int kUnit_>
struct SwizzledTile {
  static constexpr int kRows = kRows_, kColumns = kColumns_, kUnit = kUnit_;
  static constexpr int kSize = kRows * kColumns;
  static constexpr int kLine = 128 / sizeof(T);
  static constexpr int kPanel = std::min(kColumns, kLine);
  using Swizzle = cute::Swizzle<cute::log_2(unsigned{kPanel / kUnit}), cute::log_2(unsigned{kUnit}),
                                cute::log_2(unsigned{kLine / kUnit})>;

  __device__ static constexpr unsigned offset(unsigned row, unsigned column) {
    return Swizzle::apply((column / kPanel * kRows + row) * kPanel + column % kPanel);
  }

  // The offset of the element `rows` and `columns` beyond the one at `origin`, provided that the
  // additions carry no bit. The swizzle is linear, so a constant shift costs one XOR at most.
  __device__ static constexpr unsigned shifted(unsigned origin, unsigned rows, unsigned columns) {
    const unsigned shift = offset(rows, columns);
    return (origin ^ shift % kLine) + shift / kLine * kLine;
  }

  // Starts copying the first `rows` x `columns` elements from `source`; the rest become zero.
  // Each row is addressed by itself, so the source needs no tensor map and no common alignment.
  template <int kThreads>
  __device__ static void fill(T* tile, const T* source, unsigned stride, int vector_bytes, int rows,
                              int columns) {
    with_vector_bytes<T>(vector_bytes, [&](auto bytes) {
      constexpr int kBytes = decltype(bytes)::value;
      constexpr int kVector = kCopyVector<T, kBytes>;
      constexpr int kThreadsPerRow = kPanel / kVector;
      constexpr int kRowsPerPass = kThreads / kThreadsPerRow;
      static_assert(kRows % kRowsPerPass == 0);
      const unsigned thread = kBytes == 16 ? threadIdx.x : fresh_thread_index();
      const int row = thread / kThreadsPerRow, column = thread % kThreadsPerRow * kVector;
      const unsigned origin = offset(row, column);
#pragma unroll(kBytes == 16 ? kColumns / kPanel : 1)
      for (int panel = 0; panel < kColumns; panel += kPanel) {
        const T* from = rows_below(source + column, row, stride) + panel;
        const int left = columns - column - panel, valid_rows = left > 0 ? rows - row : 0;
#pragma unroll 16
        for (int pass = 0; pass < kRows; pass += kRowsPerPass) {
          copy_or_zero<kBytes>(tile + shifted(origin, pass, panel), rows_below(from, pass, stride),
                               pass < valid_rows, left);
        }
      }
    });
  }

  // Likewise from the rows that `GatheredRows` has put in `source_row`.
  template <int kBytes>
  __device__ static void gather(T* tile, const T* source, unsigned stride, unsigned source_row,
                                int rows, int columns) {
    constexpr int kVector = kCopyVector<T, kBytes>;
    constexpr int kLanesPerRow = kPanel / kVector, kRowsPerPass = 32 / kLanesPerRow;
    constexpr int kBand = kRows / kGatherWarps;
    static_assert(kBand % kRowsPerPass == 0);
    const unsigned thread = fresh_thread_index();
    const int band_row = thread % 32 / kLanesPerRow, column = thread % kLanesPerRow * kVector;
    const int row = thread / 32 % kGatherWarps * kBand + band_row;
    const unsigned origin = offset(row, column);
#pragma unroll(kBytes == 16 ? kBand : 4)
    for (int pass = 0; pass < kBand; pass += kRowsPerPass) {
      const T* from =
          rows_below(source + column, __shfl_sync(~0u, source_row, band_row + pass), stride);
#pragma unroll
      for (int panel = 0; panel < kColumns; panel += kPanel) {
        const int left = columns - column - panel;
        copy_or_zero<kBytes, Fetch::kExact>(tile + shifted(origin, pass, panel), from + panel,
                                            left > 0 && pass < rows - row, left);
      }
    }
  }
};

// An operand has a depth, the axis that is summed over, and an extent. Which one is contiguous?
enum class Major { kDepth, kExtent };

// One slice of an operand, stored the way it lies in global memory.
template <class T, int kExtent, int kDepth, Major kMajor, int kUnit = 16 / sizeof(T)>
struct Slice {
  using Element = T;
  static constexpr bool kDepthMajor = kMajor == Major::kDepth;
  static constexpr int kVector = 16 / sizeof(T);  // The elements that one load may take.
  using Tile =
      SwizzledTile<T, kDepthMajor ? kExtent : kDepth, kDepthMajor ? kDepth : kExtent, kUnit>;

  __device__ static constexpr unsigned offset(int extent, int depth) {
    return kDepthMajor ? Tile::offset(extent, depth) : Tile::offset(depth, extent);
  }

  __device__ static constexpr unsigned shifted(unsigned origin, int extent, int depth) {
    return kDepthMajor ? Tile::shifted(origin, extent, depth)
                       : Tile::shifted(origin, depth, extent);
  }

  // Gives the address of the element that lies a constant deeper than (`extent`, `depth`).
  __device__ static auto column_from(const T* slice, int extent, int depth) {
    const unsigned origin = offset(extent, depth);
    return [=](int deeper) { return slice + shifted(origin, 0, deeper); };
  }
};

}  // namespace pyg::matmul
