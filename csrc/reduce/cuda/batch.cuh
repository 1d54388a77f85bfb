#pragma once

#include "reduce/cuda/chunks.cuh"
#include "reduce/cuda/gathered.cuh"

namespace pyg::reduction {

// A few rows of a piece. All of their loads start before any is waited for.
template <class V>
class Batch {
 public:
  static constexpr int kSize = 4;

  __device__ Batch(const Gathered& x, const Piece& piece, unsigned first, int column, bool streams)
      : first_(first), end_(piece.end), stride_(piece.stride) {
    each([&](int k) { rows_[k] = x.row(entry(k)); });
    each([&](int k) {
      const Packed<V>* from = x.at<V>(rows_[k], column);
      loaded_[k] = streams ? load_streaming(from) : *from;
    });
  }

  template <class Body>
  __device__ void each(Body body) const {
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      if (entry(k) < end_) body(k);
    }
  }

  // Calls `body(k, i, value)` for element i of each row k.
  template <class Body>
  __device__ void each_element(Body body) const {
    each([&](int k) {
      const V vector = values(k);
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) body(k, i, Compute<typename V::Element>(vector[i]));
    });
  }

  __device__ unsigned entry(int k) const { return first_ + k * stride_; }
  __device__ unsigned row(int k) const { return rows_[k]; }
  __device__ V values(int k) const { return unpack<V>(loaded_[k]); }

 private:
  const unsigned first_, end_, stride_;
  unsigned rows_[kSize];
  Packed<V> loaded_[kSize];
};

// If it `streams`, the caches need not keep the rows.
template <class V, class Body>
__device__ __forceinline__ void for_each_batch(const Gathered& x, const Piece& piece, int column,
                                               Body body, bool streams = false) {
  for (unsigned first = piece.begin; first < piece.end; first += Batch<V>::kSize * piece.stride) {
    body(Batch<V>(x, piece, first, column, streams));
  }
}

// Writes the vector whose element i is `value_of(i)`, rounded.
template <class V, bool kStreams = false, class ValueOf>
__device__ __forceinline__ void store(const Matrix& out, unsigned row, int column,
                                      ValueOf value_of) {
  using T = typename V::Element;
  V rounded;
#pragma unroll
  for (int i = 0; i < V::kSize; ++i) rounded[i] = T(value_of(i));
  V* to = reinterpret_cast<V*>(out.at<T>(0, row, column));
  if constexpr (kStreams) {
    store_streaming(to, rounded);
  } else {
    *to = rounded;
  }
}

// Calls `function` with the longest `Vector` that suits the rows of both tensors.
template <class Function>
auto with_common_vector(Tensor x, Tensor out, Function function) {
  const int bytes = std::min(describe_rows(x).vector_bytes, describe_rows(out).vector_bytes);
  return with_vector_type(x.dtype(), bytes, function);
}

}  // namespace pyg::reduction
