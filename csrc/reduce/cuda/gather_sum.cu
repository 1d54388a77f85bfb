// out[s] = the sum, or the mean, of weights[e] * x[index[e]] over the entries e of segment s.
// A sum may be added to `out` instead.
#include "common/export.h"
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/stream.cuh"
#include "reduce/gathers.h"

namespace pyg::reduction {
namespace {

template <class V_>
struct SumOp {
  using V = V_;
  using T = typename V::Element;
  using C = Compute<T>;
  using Cells = Vector<Sum<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(T) == 8 ? 4 : sizeof(V) < 16 ? 8 : 6;
  static constexpr bool kWritesRows = false;

  Gathered x;
  const T* weights;  // May be null.
  bool is_mean, adds_to_out;
  Matrix out;

  __device__ Cells reduce(const Piece& piece, int column) const {
    Cells cells{};
    for_each_batch<V>(x, piece, column, [&](const Batch<V>& batch) {
      C factors[Batch<V>::kSize];
      batch.each([&](int k) { factors[k] = 1; });
      if (weights) batch.each([&](int k) { factors[k] = C(weights[batch.entry(k)]); });
      if (x.divisor_ptr) {
        int divisors[Batch<V>::kSize];
        batch.each([&](int k) { divisors[k] = x.divisor(batch.row(k)); });
        batch.each([&](int k) { factors[k] /= divisors[k]; });
      }
      batch.each_element([&](int k, int i, C value) { cells[i].value += factors[k] * value; });
    });
    return cells;
  }

  __device__ void finish(const Piece& piece, int column, Cells cells) const {
    if (adds_to_out) {
      if (piece.length == 0) return;
      const V before = *reinterpret_cast<const V*>(out.at<T>(0, piece.segment, column));
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) cells[i].value += C(before[i]);
    } else if (is_mean && piece.length > 1) {
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) cells[i].value /= piece.length;
    }
    store<V>(out, piece.segment, column, [&](int i) { return cells[i].value; });
  }
};

template <class V>
struct StreamedSumOp : SumOp<V> {
  using typename SumOp<V>::Cells;

  Terms<V> terms;

  __device__ Cells reduce(Stream<V>& rows, const Piece& piece, int) const {
    return weighted_sum<V>(rows, piece);
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    factors_kernel(const Gathered x, const T* weights, const int entries, Compute<T>* out) {
  const unsigned entry = blockIdx.x * kThreads + threadIdx.x;
  if (entry >= entries) return;
  const Compute<T> weight = weights ? Compute<T>(weights[entry]) : 1;
  out[entry] = x.divisor_ptr ? weight / x.divisor(x.row(entry)) : weight;
}

// A stream takes finished factors.
template <class V>
void stream_sum(const SumOp<V>& op, Tensor ptr, const Label& label, Entries entries, Tensor out) {
  using T = typename V::Element;
  using C = Compute<T>;
  const bool are_finished = !op.x.divisor_ptr && (!op.weights || std::is_same_v<T, C>);
  const Workspace finished(out, are_finished ? 0 : sizeof(C) * entries.count);
  if (!are_finished) {
    Device(out.device())
        .launch(factors_kernel<T>, ceil_div(entries.count, kThreads), kThreads, 0, op.x, op.weights,
                int(entries.count), finished.data<C>());
  }
  const C* factors = are_finished ? reinterpret_cast<const C*>(op.weights) : finished.data<C>();
  const Terms<V> terms{op.x, factors, 1, unsigned(checked_size(out.size(1)))};
  stream_segments(StreamedSumOp<V>{op, terms}, ptr, label, entries, out);
}

void gather_sum(Tensor x, Tensor ptr, Label label, Tensor index, Tensor weights, bool is_mean,
                Tensor divisor_ptr, bool adds_to_out, Tensor out) {
  with_common_vector(x, out, [&](auto vector) {
    using Op = SumOp<decltype(vector)>;
    const Op op{Gathered::of(x, index, divisor_ptr), weights.data<typename Op::T>(), is_mean,
                adds_to_out, describe_rows(out)};
    if (suits_stream<typename Op::V>({index, x}, out))
      return stream_sum(op, ptr, label, index, out);
    reduce_segments(op, ptr, label, {index, x}, out);
  });
}

}  // namespace
}  // namespace pyg::reduction

void pyg::gather_sum(const Options&, Tensor x, Tensor ptr, Tensor index, Tensor weights,
                     bool is_mean, Tensor divisor_ptr, Tensor out) {
  reduction::gather_sum(x, ptr, Label(), index, weights, is_mean, divisor_ptr, false, out);
}

PYG_EXPORT(gather_sum, pyg::reduction::gather_sum)
