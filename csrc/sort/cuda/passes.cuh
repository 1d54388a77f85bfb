// A stable counting sort by one digit. Each block counts the digits of its tile; the counts are
// added up across tiles; each block then knows where its rows go. No order depends on timing.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "common/cuda/assert.cuh"
#include "common/cuda/warp.cuh"

namespace pyg::sort {

constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kRowsPerThread = 16, kTile = kThreads * kRowsPerThread;
constexpr int kMaxDigitBits = 10, kMaxDigits = 1 << kMaxDigitBits;

struct alignas(8) Entry {
  uint32_t key, row;
};

struct Pass {
  int rows, num_keys, tiles;
  int shift, digits;  // The digit is `key >> shift`, modulo `digits`, a power of two.
  // The first pass reads the caller's keys, the others what the pass before them wrote.
  const void* keys;
  bool keys_are_int64;
  const Entry* input;
  // Each may be null. `ptr` is for a pass whose digit is the whole key.
  Entry* output;
  int32_t *order, *ptr;
  int32_t *counts,
      *totals;  // [digits, tiles] and [digits]. If null, each block counts all tiles itself.

  __device__ int64_t key(unsigned i) const {
    if (input) return input[i].key;
    return keys_are_int64 ? static_cast<const int64_t*>(keys)[i]
                          : static_cast<const int32_t*>(keys)[i];
  }
  __device__ bool is_valid(int64_t key) const { return uint64_t(key) < uint64_t(num_keys); }
  __device__ void refuse(unsigned row) const {
    fail_on_device(
        "typed_matmul", "'types' must lie in [0, num_types); PYG_LIB_DEBUG=1 raises instead",
        "%s: 'types' must lie in [0, %lld), but types[%lld] is %lld\n", num_keys, row, key(row));
  }
  __device__ unsigned digit(uint32_t key) const { return key >> shift & (digits - 1); }
  __device__ int32_t& count(int digit, int tile) const {
    return counts[int64_t{digit} * tiles + tile];
  }
};

// The row that a thread handles in a round. A warp's rows follow one another.
__device__ __forceinline__ unsigned row_in_round(unsigned tile, int round) {
  return ((tile * kWarps + threadIdx.x / 32) * kRowsPerThread + round) * 32 + lane();
}

// Checks a tile's keys, and adds their digits to `counts` in shared memory.
__device__ __forceinline__ void count_tile(const Pass& pass, int tile, int* counts) {
  int64_t keys[kRowsPerThread];
#pragma unroll
  for (int round = 0; round < kRowsPerThread; ++round) {
    keys[round] = pass.key(min(row_in_round(tile, round), pass.rows - 1u));
  }
  __syncthreads();

  int bad_row = -1;
#pragma unroll
  for (int round = 0; round < kRowsPerThread; ++round) {
    if (row_in_round(tile, round) >= pass.rows) break;
    if (!pass.is_valid(keys[round])) bad_row = row_in_round(tile, round);
    atomicAdd(&counts[pass.digit(keys[round])], 1);
  }
  if (bad_row >= 0) pass.refuse(bad_row);
  __syncthreads();
}

__device__ __forceinline__ int* zeroed_counts(const Pass& pass) {
  __shared__ int counts[kMaxDigits];
  for (int digit = threadIdx.x; digit < pass.digits; digit += kThreads) counts[digit] = 0;
  return counts;
}

__global__ void __launch_bounds__(kThreads) count_digits_kernel(const Pass pass) {
  int* const counts = zeroed_counts(pass);
  count_tile(pass, blockIdx.x, counts);
  for (int digit = threadIdx.x; digit < pass.digits; digit += kThreads) {
    pass.count(digit, blockIdx.x) = counts[digit];
  }
}

using BlockScan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// A block for each digit turns its counts into the number of its rows in earlier tiles.
__global__ void __launch_bounds__(kThreads) scan_counts_kernel(const Pass pass) {
  __shared__ BlockScan::TempStorage scratch;
  int total = 0;
  for (int first = 0; first < pass.tiles; first += kThreads) {
    const int tile = first + threadIdx.x;
    int earlier, added;
    BlockScan(scratch).ExclusiveSum(tile < pass.tiles ? pass.count(blockIdx.x, tile) : 0, earlier,
                                    added);
    if (tile < pass.tiles) pass.count(blockIdx.x, tile) = total + earlier;
    total += added;
    __syncthreads();
  }
  if (threadIdx.x == 0) pass.totals[blockIdx.x] = total;
}

// Turns each warp's count of each digit into the place of its first row with that digit.
__device__ __forceinline__ void count_to_place(const Pass& pass, int (&table)[kWarps][kMaxDigits]) {
  constexpr int kDigitsPerThread = kMaxDigits / kThreads;
  __shared__ BlockScan::TempStorage scratch;
  int starts[kDigitsPerThread], earlier[kDigitsPerThread];
  const auto read = [&](int (&values)[kDigitsPerThread], auto value_of) {
#pragma unroll
    for (int i = 0; i < kDigitsPerThread; ++i) {
      const int digit = threadIdx.x * kDigitsPerThread + i;
      values[i] = digit < pass.digits ? value_of(digit) : 0;
    }
  };
  if (pass.counts) {
    read(earlier, [&](int digit) { return pass.count(digit, blockIdx.x); });
    read(starts, [&](int digit) { return pass.totals[digit]; });
  } else {
    int* const counts = zeroed_counts(pass);
    __syncthreads();
    for (int tile = 0; tile < pass.tiles; ++tile) {
      if (tile == blockIdx.x) read(earlier, [&](int digit) { return counts[digit]; });
      count_tile(pass, tile, counts);
    }
    read(starts, [&](int digit) { return counts[digit]; });
  }
  BlockScan(scratch).ExclusiveSum(starts, starts);

  const bool writes_ptr = pass.ptr && blockIdx.x == 0;
  if (writes_ptr && threadIdx.x == 0) pass.ptr[pass.num_keys] = pass.rows;
#pragma unroll
  for (int i = 0; i < kDigitsPerThread; ++i) {
    const int digit = threadIdx.x * kDigitsPerThread + i;
    if (digit >= pass.digits) break;
    if (writes_ptr && digit < pass.num_keys) pass.ptr[digit] = starts[i];
    for (int warp = 0, place = starts[i] + earlier[i]; warp < kWarps; ++warp) {
      const int count = table[warp][digit];
      table[warp][digit] = place;
      place += count;
    }
  }
}

__global__ void __launch_bounds__(kThreads) place_rows_kernel(const Pass pass) {
  __shared__ int table[kWarps][kMaxDigits];
  int* const mine = table[threadIdx.x / 32];
  for (int digit = lane(); digit < pass.digits; digit += 32) mine[digit] = 0;
  Entry entries[kRowsPerThread];
#pragma unroll
  for (int round = 0; round < kRowsPerThread; ++round) {
    const unsigned row = min(row_in_round(blockIdx.x, round), pass.rows - 1u);
    entries[round] = pass.input ? pass.input[row] : Entry{uint32_t(pass.key(row)), row};
  }

  int ranks[kRowsPerThread];  // Among this warp's rows with the same digit.
#pragma unroll
  for (int round = 0; round < kRowsPerThread; ++round) {
    // Rows past the end repeat the last one. They rank behind it and are never written.
    const unsigned digit = pass.digit(entries[round].key);
    const unsigned alike = __match_any_sync(~0u, digit);
    __syncwarp();
    ranks[round] = mine[digit] + __popc(alike & ((1u << lane()) - 1));
    __syncwarp();
    if (alike >> lane() == 1) mine[digit] = ranks[round] + 1;
  }
  __syncthreads();
  count_to_place(pass, table);
  __syncthreads();

#pragma unroll
  for (int round = 0; round < kRowsPerThread; ++round) {
    if (row_in_round(blockIdx.x, round) >= pass.rows) break;
    const int place = mine[pass.digit(entries[round].key)] + ranks[round];
    if (pass.output) pass.output[place] = entries[round];
    if (pass.order) pass.order[place] = entries[round].row;
  }
}

// ptr[key] = the number of sorted keys that are lower. They lie `stride` apart.
__global__ void __launch_bounds__(kThreads)
    find_starts_kernel(const uint32_t* sorted, int stride, int rows, int num_keys, int32_t* ptr) {
  const unsigned key = blockIdx.x * kThreads + threadIdx.x;
  if (key > num_keys) return;
  unsigned low = 0;
  for (unsigned high = rows; low < high;) {
    const unsigned middle = (low + high) / 2;
    sorted[int64_t{middle} * stride] < key ? low = middle + 1 : high = middle;
  }
  ptr[key] = low;
}

}  // namespace pyg::sort
