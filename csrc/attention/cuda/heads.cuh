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

// The entries of a walk: the row at the other end, and the edge's number for each head.
template <class V>
struct Terms {
  using C = Compute<typename V::Element>;
  static constexpr int kSize = Batch<V>::kSize;

  Gathered others, numbers;
  Heads heads;

  Terms(Tensor rows, const Walk& walk, Tensor of_edges)
      : others(Gathered::of(rows, walk.other, Tensor())),
        numbers(Gathered::of(of_edges, walk.edge, Tensor())),
        heads(Heads::of(rows, of_edges)) {}

  // Calls `body(batch, edges, factors)`. If it shuffles, all lanes come along until the last is
  // done, with empty batches.
  template <bool kShuffles = false, class Body>
  __device__ void for_each_batch(const Piece& piece, int column, Body body) const {
    const int head = column / heads.width;
    for (unsigned first = piece.begin;
         kShuffles ? __any_sync(~0u, first < piece.end) : first < piece.end;
         first += kSize * piece.stride) {
      // Both kinds of indices are under way together, and then the rows and the factors.
      unsigned edges[kSize];
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        const unsigned entry = first + k * piece.stride;
        edges[k] = numbers.index && entry < piece.end ? __ldg(numbers.index + entry) : entry;
      }
      const Batch<V> batch(others, piece, first, column, false);
      C factors[kSize];
      batch.each([&](int k) {
        edges[k] = min(edges[k], numbers.last_row);
        factors[k] = __ldg(numbers.matrix.at<C>(0, edges[k], head));
      });
      body(batch, edges, factors);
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
