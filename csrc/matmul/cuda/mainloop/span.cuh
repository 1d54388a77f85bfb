// Rows that lie end to end are one span of memory. Whatever their width, it moves in pieces of 16
// bytes, and by whole lines, as long as it keeps its skew in shared memory: its distance from a
// multiple of 128.
#pragma once

#include <pyg_lib/copy.cuh>

#include "matmul/cuda/mainloop/shared_tile.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

inline bool is_span(const Matrix& matrix, const RowIndex& index, int width) {
  return !index.rows && width > 0 && matrix.row_stride == unsigned(width);
}

constexpr int kSpanLine = 128;

// In elements.
template <class T>
__device__ __forceinline__ int skew_of(const T* global) {
  return reinterpret_cast<uintptr_t>(global) % kSpanLine / sizeof(T);
}

// Starts copying `count` elements to `shared + skew_of(global)`, with kThreads neighbouring
// threads. Zeros follow them, up to `padded_count`. The matrix ends at `limit`.
template <int kThreads, class T>
__device__ __forceinline__ void load_span(T* shared, const T* global, int count, int padded_count,
                                          const T* limit) {
  constexpr int kPiece = 16 / sizeof(T), kPass = kThreads * kPiece;
  const int skew = skew_of(global), end = skew + count;
  int i = fresh_thread_index() % kThreads * kPiece;
  if (i + kPiece <= skew) i += kPass;
  global -= skew;
#pragma unroll 1
  for (; i + kPiece <= end; i += 4 * kPass) {
#pragma unroll
    for (int pass = 0; pass < 4 * kPass; pass += kPass) {
      const int at = i + pass;
      if (at + kPiece <= end) copy_async<16, Fetch::kAround>(shared + at, global + at);
    }
  }
  i = end / kPiece * kPiece + fresh_thread_index() % kThreads * kPiece;
#pragma unroll 1
  for (; i < skew + padded_count; i += kPass) {
    if (i < end && global + i + kPiece > limit) {  // Even a copy that is cut short may read all.
#pragma unroll 1
      for (int at = i; at < i + kPiece; ++at) shared[at] = at < end ? global[at] : T(0);
      continue;
    }
    const int bytes = max(end - i, 0) * sizeof(T);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(shared + i)), "l"(global + i), "r"(bytes)
                 : "memory");
  }
}

// A warp has L2 fetch `count` elements.
template <class T>
__device__ __forceinline__ void prefetch_span(const T* global, int count) {
  constexpr int kLine = kSpanLine / sizeof(T);
#pragma unroll 1
  for (int i = fresh_lane() * kLine; i < count; i += 32 * kLine) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global + i));
  }
}

// A warp writes the `count` elements that lie at `shared + skew_of(global)`.
template <class T>
__device__ __forceinline__ void store_span(T* global, const T* shared, int count) {
  constexpr int kPiece = 16 / sizeof(T);
  const int lane = fresh_lane(), skew = skew_of(global), end = skew + count;
  const int first = min(round_up(skew, kPiece), end), last = max(end / kPiece * kPiece, first);
  global -= skew;
  // Half of the warp writes what precedes the whole pieces, and half what follows them.
  const int single = lane < 16 ? skew + lane : last + lane - 16;
  if (single < (lane < 16 ? first : end)) global[single] = shared[single];
#pragma unroll 1
  for (int i = lane * kPiece; i < last; i += 4 * 32 * kPiece) {
    uint4 pieces[4] = {};
    const auto exists = [&](int k) { return (k > 0 || i >= first) && i + k * 32 * kPiece < last; };
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (exists(k)) pieces[k] = reinterpret_cast<const uint4*>(shared + i)[32 * k];
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (exists(k)) __stwb(reinterpret_cast<uint4*>(global + i) + 32 * k, pieces[k]);
    }
  }
}

// A slice of kDepth rows, at most kExtent wide, as a span. A header says where they lie.
template <class T, int kExtent, int kDepth>
struct SpanSlice {
  using Element = T;
  using Tile = SpanSlice;
  struct Header {
    int first, width;
  };
  static constexpr int kRows = kDepth;
  static constexpr int kHeaderSize = kSpanLine / sizeof(T);
  static constexpr int kSize = kHeaderSize + kSpanLine / sizeof(T) + kDepth * kExtent;
  static constexpr int kVector = 1;

  __device__ static Header header(const T* slice) {
    return *reinterpret_cast<const Header*>(slice);
  }

  __device__ static auto column_from(const T* slice, int extent, int depth) {
    const Header rows = header(slice);
    const T* origin = slice + rows.first + depth * rows.width + extent;
    return [=](int deeper) { return origin + deeper * rows.width; };
  }
};

}  // namespace pyg::matmul
