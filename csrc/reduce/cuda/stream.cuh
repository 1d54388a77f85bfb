// Segment reductions over gathered rows that are wide enough for a whole warp.
//
// Batches in registers start anew in every segment, and each waits for its index and then for its
// rows. A stream runs ahead across the ends of segments, into a ring in shared memory. Each lane
// reads back only what it has copied, so there is no barrier.
#pragma once

#include <pyg_lib/copy.cuh>

#include "reduce/cuda/gathered.cuh"
#include "reduce/cuda/reduce.cuh"

namespace pyg::reduction {

// Gathered rows that consist of heads, and for each entry a factor for each head.
template <class V>
struct Terms {
  using C = Compute<typename V::Element>;

  Gathered rows;
  const C* factors;  // Contiguous. Null stands for ones.
  int heads, head_width;

  // Where the factors of a lane's vector start. It never straddles two heads.
  __device__ const C* factors_at(int column) const { return factors + column / head_width; }
};

template <class V>
class Stream {
  using C = Compute<typename V::Element>;
  static constexpr int kDepth = 8;

 public:
  const bool has_column;
  const int column;  // Without one, a lane comes along for the shuffles, and gets zeros.

  __device__ Stream(const Terms<V>& terms, const Plan& plan, const Chunk& chunk)
      : has_column(chunk.has_column()),
        column(has_column ? chunk.column : 0),
        terms_(terms),
        factors_(terms.factors_at(column)),
        last_(plan.entries - 1) {}

  __device__ ~Stream() { wait_group<0>(); }

  // Calls `body(entry, values, factor)` in all lanes at once.
  template <class Body>
  __device__ void for_each(const Piece& piece, Body body) {
    if (piece.begin >= piece.end) return;
    if (piece.begin != next_) start_at(piece);
#pragma unroll 1
    for (; next_ < piece.end; ++next_) {
      fetch(next_ + kDepth - 1, piece.horizon);
      const C factor = terms_.factors ? __ldg(factor_of(next_)) : C(1);
      wait_group<kDepth - 1>();
      body(next_, unpack<V>(slot(next_)), factor);
    }
  }

 private:
  __device__ void start_at(const Piece& piece) {
    wait_group<0>();
    next_ = piece.begin;
    upcoming_row_ = __ldg(terms_.rows.index + next_);
#pragma unroll 1
    for (int i = 0; i < kDepth - 1; ++i) fetch(next_ + i, piece.horizon);
  }

  __device__ void fetch(unsigned entry, unsigned horizon) {
    const unsigned row = min(upcoming_row_, terms_.rows.last_row);
    upcoming_row_ = __ldg(terms_.rows.index + min(entry + 1, last_));
    const bool is_wanted = has_column && entry < horizon;
    copy_async<sizeof(V)>(&slot(entry), terms_.rows.template at<V>(row, column), is_wanted);
    commit_group();
    // The rows bypass L1, and leave it to these.
    if (terms_.factors) prefetch_to_l1(factor_of(min(entry, last_)));
  }

  __device__ const C* factor_of(unsigned entry) const {
    return factors_ + uint64_t{entry} * terms_.heads;
  }

  __device__ static Packed<V>& slot(unsigned entry) {
    __shared__ Packed<V> ring[kDepth][kThreads];
    return ring[entry % kDepth][threadIdx.x];
  }

  const Terms<V>& terms_;
  const C* const factors_;
  const unsigned last_;
  unsigned next_ = ~0u, upcoming_row_ = 0;
};

// An op for it has `terms`, and its `reduce` takes the stream first.
template <class Op, class Cells = typename Op::Cells>
__global__ void __launch_bounds__(kThreads, sizeof(typename Op::C) == 8 ? 6 : 8)
    stream_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Op op,
                  const Partials<Cells> partials) {
  const Chunk chunk(plan);
  if (!chunk.exists()) return;
  Stream<typename Op::V> stream(op.terms, plan, chunk);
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
