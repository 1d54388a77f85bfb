// Segment reductions over gathered rows that are wide enough for a whole warp.
//
// Batches in registers start anew in every segment, and each waits for its index and then for its
// rows. A stream runs ahead across the ends of segments, into a ring in shared memory. Each lane
// reads back only what it has copied, so there is no barrier.
#pragma once

#include "reduce/cells.h"
#include "reduce/cuda/gathered.cuh"
#include "reduce/cuda/reduce.cuh"

namespace pyg::reduction {

// Gathered rows that consist of heads, and for each entry a factor for each head.
template <class V>
struct Terms {
  using C = Compute<typename V::Element>;

  Gathered rows;
  const C* factors;  // Contiguous. Null stands for ones.
  unsigned heads, head_width;

  // Where the factors of a lane's vector start. It never straddles two heads.
  __device__ const C* factors_at(int column) const { return factors + column / head_width; }
};

// The loop is short enough for its address arithmetic to set the pace, so the pointers just
// advance.
template <class V>
class Stream {
  using C = Compute<typename V::Element>;
  // A deeper ring would take its room from L1, where the copies wait.
  static constexpr unsigned kDepth = 4, kSlotBytes = kThreads * sizeof(V);
  static constexpr unsigned kFactorsAhead = 6;

 public:
  const bool has_column;
  const int column;  // Without one, a lane comes along for the shuffles, and gets zeros.

  __device__ Stream(const Terms<V>& terms, const Chunk& chunk)
      : has_column(chunk.has_column()),
        column(has_column ? chunk.column : 0),
        terms_(terms),
        in_first_row_(reinterpret_cast<const char*>(terms.rows.template at<V>(0, column))),
        row_bytes_(terms.rows.matrix.row_stride * sizeof(typename V::Element)) {}

  __device__ ~Stream() { wait_group<0>(); }

  // Calls `body(values, factor)` for each entry, in all lanes at once.
  template <class Body>
  __device__ void for_each(const Piece& piece, Body body) {
    if (piece.begin >= piece.end) return;
    const unsigned horizon = has_column ? piece.horizon : 0;
    if (piece.begin + kDepth - 1 != fetched_) start_at(piece.begin, horizon);
    const C* factors = terms_.factors_at(column) + uint64_t{piece.begin} * terms_.heads;
#pragma unroll 1
    for (const unsigned last = piece.end + kDepth - 1; fetched_ != last; factors += terms_.heads) {
      const C factor = terms_.factors ? __ldg(factors) : C(1);
      fetch(horizon);
      if (terms_.factors) prefetch_to_l1(factors + kFactorsAhead * terms_.heads);
      wait_group<kDepth - 1>();
      const Packed<V> values = oldest();
      body(unpack<V>(values), factor);
    }
  }

 private:
  __device__ void start_at(unsigned entry, unsigned horizon) {
    wait_group<0>();
    fetched_ = entry;
    if (entry < horizon) next_row_ = __ldg(terms_.rows.index + entry);
#pragma unroll 1
    for (int i = 0; i < kDepth - 1; ++i) fetch(horizon);
  }

  // Into the slot that was read last.
  __device__ void fetch(unsigned horizon) {
    const unsigned row = min(next_row_, terms_.rows.last_row);
    copy_async_cached(&oldest(), in_first_row_ + uint64_t{row} * row_bytes_, fetched_ < horizon);
    commit_group();
    slot_ = (slot_ + kSlotBytes) % (kDepth * kSlotBytes);
    if (++fetched_ < horizon) next_row_ = __ldg(terms_.rows.index + fetched_);
  }

  __device__ Packed<V>& oldest() const {
    __shared__ Packed<V> ring[kDepth * kThreads];
    return *reinterpret_cast<Packed<V>*>(reinterpret_cast<char*>(ring) + slot_);
  }

  const Terms<V>& terms_;
  const char* const in_first_row_;
  const unsigned row_bytes_;
  unsigned slot_ = threadIdx.x * sizeof(V);
  unsigned fetched_ = 0, next_row_ = 0;  // The entries before it are under way, and its row.
};

// Of a piece's rows, each times its factor.
template <class V, class Rows, class C = Compute<typename V::Element>>
__device__ Vector<Sum<C>, V::kSize> weighted_sum(Rows& rows, const Piece& piece) {
  Vector<Sum<C>, V::kSize> cells{};
  rows.for_each(piece, [&](const V& values, C factor) {
#pragma unroll
    for (int i = 0; i < V::kSize; ++i) cells[i].value += factor * C(values[i]);
  });
  return cells;
}

// An op for it has `terms`, and its `reduce` takes the stream first.
template <class Op, class Cells = typename Op::Cells>
__global__ void __launch_bounds__(kThreads, sizeof(typename Op::C) == 8 ? 6 : 8)
    stream_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Op op,
                  const Partials<Cells> partials) {
  const Chunk chunk(plan);
  if (!chunk.exists()) return;
  Stream<typename Op::V> stream(op.terms, chunk);
  reduce_chunk<true>(plan, op, partials, chunk, [&](const Piece& piece, auto&... tally) {
    return op.reduce(stream, piece, stream.column, tally...);
  });
}

template <class V>
constexpr bool kCanStream = sizeof(V) == 16;

template <class V>
bool suits_stream(Entries entries, Tensor out) {
  constexpr int kFewestEntries = 1 << 12;  // Fewer take no longer than their launch.
  const bool fills_a_warp = Groups::covering(out.size(1) / V::kSize, 32).count() == 1;
  return kCanStream<V> && entries.are_gathered && entries.count >= kFewestEntries && fills_a_warp;
}

template <class Op>
void stream_segments(const Op& op, Tensor ptr, const Label& label, Entries entries, Tensor out) {
  if constexpr (kCanStream<typename Op::V>) {
    launch_reduction(stream_kernel<Op>, op, ptr, label, entries, out);
  }
}

}  // namespace pyg::reduction
