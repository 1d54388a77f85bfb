// How lanes read rows that consist of heads.
#pragma once

#include <initializer_list>

#include "attention/attention.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/stream.cuh"

namespace pyg::attention {

using namespace reduction;

struct Heads {
  int count, width;

  // Of a matrix of nodes, and one of edges.
  static Heads of(Tensor rows, Tensor numbers) {
    const int count = checked_size(numbers.size(1));
    return {count, count ? checked_size(rows.size(1)) / count : 0};
  }

  // Calls `function` with the longest `Vector` that suits the heads of all matrices.
  template <class Function>
  void with_vector(std::initializer_list<Tensor> matrices, Function function) const {
    const Tensor first = *matrices.begin();
    int bytes = 1 << __builtin_ctzll(int64_t{width} * first.element_size() | 16);
    for (Tensor matrix : matrices) bytes = std::min(bytes, describe_rows(matrix).vector_bytes);
    with_vector_type(first.dtype(), bytes, function);
  }

  // The rows at the other ends of a walk, with `factors` in its order.
  template <class V>
  Terms<V> terms(Tensor rows, const Walk& walk, Tensor factors) const {
    return {Gathered::of(rows, walk.other, Tensor()), factors.data<typename Terms<V>::C>(),
            unsigned(count), unsigned(width)};
  }
};

// Stands in for a `Stream` where rows are too narrow for one.
template <class V>
struct Batches {
  const Terms<V>& terms;
  int column;

  template <class Body>
  __device__ void for_each(const Piece& piece, Body body) const {
    const auto* const of_head = terms.factors_at(column);
    for_each_batch<V>(terms.rows, piece, column, [&](const Batch<V>& batch) {
      typename Terms<V>::C factors[Batch<V>::kSize];
      batch.each(
          [&](int k) { factors[k] = __ldg(of_head + uint64_t{batch.entry(k)} * terms.heads); });
      batch.each([&](int k) { body(batch.values(k), factors[k]); });
    });
  }
};

// Runs an op that is written for a stream on batches.
template <class Op>
struct OnBatches : Op {
  template <class... Tally>
  __device__ typename Op::Cells reduce(const Piece& piece, int column, Tally&... tally) const {
    const Batches<typename Op::V> batches{this->terms, column};
    return Op::reduce(batches, piece, column, tally...);
  }
};

template <class Op>
void reduce_walk(const Op& op, const Walk& walk, Tensor out) {
  if (suits_stream<typename Op::V>(walk.other, out)) {
    stream_segments(op, walk.ptr, Label(), walk.other, out);
  } else {
    reduce_segments(OnBatches<Op>{op}, walk.ptr, Label(), walk.other, out);
  }
}

// A lane's vector of the node that a piece belongs to. An empty piece may belong to none.
template <class V>
__device__ __forceinline__ Packed<V> load_own(const Matrix& nodes, const Piece& piece, int column) {
  if (piece.begin >= piece.end) return {};
  const auto* from = nodes.at<typename V::Element>(0, piece.segment, column);
  return load_streaming(reinterpret_cast<const Packed<V>*>(from));
}

}  // namespace pyg::attention
