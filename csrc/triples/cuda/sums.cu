// The segment sums of products of gathered rows.
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/reduce.cuh"
#include "triples/products.h"

namespace pyg::triples {
namespace {

using namespace reduction;

// What a term needs, in one load. Read through `order`, each field would cost a sector.
template <class C>
struct alignas(16) Term {
  unsigned a_row, b_row;
  C weight;
};

template <class C>
__global__ void __launch_bounds__(kThreads)
    list_terms_kernel(const Gathered a, const Gathered b, const C* weights, const int32_t* order,
                      const int edges, Term<C>* terms) {
  const unsigned entry = blockIdx.x * kThreads + threadIdx.x;
  if (entry >= edges) return;
  const unsigned edge = order ? min(unsigned(order[entry]), edges - 1u) : entry;
  terms[entry] = {a.row(edge), b.row(edge), weights ? weights[edge] : C(1)};
}

template <class V_>
struct ProductsOp {
  using V = V_;
  using C = Compute<typename V::Element>;
  using Cells = Vector<Sum<C>, V::kSize>;
  static constexpr int kBlocks = sizeof(C) == 8 ? 4 : 5;
  static constexpr bool kWritesRows = false;
  static constexpr int kBatch = 4;

  Gathered a, b;
  bool has_b;
  const Term<C>* terms;
  Matrix out;

  __device__ Cells reduce(const Piece& piece, int column) const {
    return has_b ? add_up<true>(piece, column) : add_up<false>(piece, column);
  }

  __device__ void finish(const Piece& piece, int column, const Cells& cells) const {
    store<V>(out, piece.segment, column, [&](int i) { return cells[i].value; });
  }

  // A batch past the end repeats the last term, so that no load waits behind a branch.
  template <bool kHasB>
  __device__ Cells add_up(const Piece& piece, int column) const {
    Cells cells{};
    for (unsigned first = piece.begin; first < piece.end; first += kBatch * piece.stride) {
      Term<C> batch[kBatch];
      Packed<V> lefts[kBatch], rights[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k)
        batch[k] = terms[min(first + k * piece.stride, piece.end - 1)];
      prefetch_to_l1(terms + min(first + 2 * kBatch * piece.stride, piece.end));
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        lefts[k] = *a.at<V>(batch[k].a_row, column);
        rights[k] = kHasB ? *b.at<V>(batch[k].b_row, column) : lefts[k];
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const bool exists = first + k * piece.stride < piece.end;
        const V left = unpack<V>(lefts[k]), right = unpack<V>(rights[k]);
#pragma unroll
        for (int i = 0; i < V::kSize; ++i) {
          const C factor = kHasB ? batch[k].weight * C(right[i]) : batch[k].weight;
          cells[i].value = exists ? cells[i].value + factor * C(left[i]) : cells[i].value;
        }
      }
    }
    return cells;
  }
};

}  // namespace
}  // namespace pyg::triples

void pyg::sum_in_order(const Options&, Tensor weights, Picked a, Picked b, Tensor ptr, Tensor order,
                       Tensor out) {
  using namespace triples;
  const Gathered left = Gathered::of(a.rows, a.ids, Tensor());
  const Gathered right = b.rows ? Gathered::of(b.rows, b.ids, Tensor()) : left;
  const Matrix results = describe_rows(out);
  const int bytes =
      std::min({left.matrix.vector_bytes, right.matrix.vector_bytes, results.vector_bytes});
  const int64_t edges = a.ids.size(0);
  with_vector_type(out.dtype(), bytes, [&](auto vector) {
    using Op = ProductsOp<decltype(vector)>;
    using C = typename Op::C;
    const Workspace terms(out, sizeof(Term<C>) * (edges + 1));  // The last is only prefetched.
    Device(out.device())
        .launch(list_terms_kernel<C>, ceil_div(edges, kThreads), kThreads, 0, left, right,
                weights.data<const C>(), order.data<const int32_t>(), int(edges),
                terms.data<Term<C>>());
    reduce_segments(Op{left, right, bool(b.rows), terms.data<Term<C>>(), results}, ptr, Label(),
                    a.ids, out);
  });
}
