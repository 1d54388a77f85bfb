// How lanes read rows that consist of heads. A lane's vector never straddles two.
#pragma once

#include <initializer_list>

#include "attention/attention.h"
#include "reduce/cuda/batch.cuh"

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
};

// The entries of a walk: the row at the other end, and the entry's number for each head.
template <class V>
struct Terms {
  using C = Compute<typename V::Element>;

  Gathered others;
  C* numbers;
  Heads heads;

  Terms(Tensor rows, const Walk& walk, Tensor of_entries)
      : others(Gathered::of(rows, walk.other, Tensor())),
        numbers(of_entries.data<C>()),
        heads(Heads::of(rows, of_entries)) {}

  // Calls `body(batch, factors, number_at)`. If it shuffles, all lanes come along until the last is
  // done, with empty batches.
  template <bool kShuffles = false, class Body>
  __device__ void for_each_batch(const Piece& piece, int column, Body body) const {
    C* const of_head = numbers + column / heads.width;
    for (unsigned first = piece.begin;
         kShuffles ? __any_sync(~0u, first < piece.end) : first < piece.end;
         first += Batch<V>::kSize * piece.stride) {
      const Batch<V> batch(others, piece, first, column, false);
      const auto number_at = [&](int k) {
        return of_head + uint64_t{batch.entry(k)} * heads.count;
      };
      C factors[Batch<V>::kSize];
      batch.each([&](int k) { factors[k] = *number_at(k); });
      body(batch, factors, number_at);
    }
  }
};

// A lane's vector of the node that a piece belongs to. An empty piece may belong to none.
template <class V>
__device__ __forceinline__ Packed<V> load_own(const Matrix& nodes, const Piece& piece, int column) {
  if (piece.begin >= piece.end) return {};
  const auto* from = nodes.at<typename V::Element>(0, piece.segment, column);
  return load_streaming(reinterpret_cast<const Packed<V>*>(from));
}

}  // namespace pyg::attention
