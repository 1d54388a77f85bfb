// The two passes of relational_matmul with diagonal matrices, each one call from Python on either
// device. They are sums of products of gathered rows, and make no row for a pair.
#include <algorithm>

#include "common/export.h"
#include "common/workspace.h"
#include "relational/edges.h"
#include "triples/products.h"

namespace pyg::relational {
namespace {

// Some vectors of a `PairIndex`, and its edges' factors in their order and in the type of sums.
struct Graph {
  Tensor pair_ptr, source, pair, relation_ptr, destination, factors;
  bool is_mean;

  explicit Graph(ArgumentReader& reader) {
    for (Tensor* each : {&pair_ptr, &source, &pair, &relation_ptr, &destination, &factors}) {
      *each = reader.read<Tensor>();
    }
    is_mean = reader.read<bool>();
  }
};

struct Edges {
  const Workspace destination, relation, by_relation, weights;

  Edges(const Graph& graph, Tensor like)
      : destination(Workspace::ints(like, graph.pair.size(0))),
        relation(Workspace::ints(like, graph.pair.size(0))),
        by_relation(Workspace::ints(like, graph.relation_ptr.size(0))),
        weights(like, graph.factors || graph.is_mean
                          ? graph.pair.size(0) * std::max(like.element_size(), 4)
                          : 0) {
    like.dtype() == DType::kFloat64 ? describe<double>(graph, like) : describe<float>(graph, like);
  }

  template <class C>
  void describe(const Graph& graph, Tensor like) const {
    describe_edges<C>({graph.pair_ptr.data<int32_t>(), graph.pair.data<int32_t>(),
                       graph.relation_ptr.data<int32_t>(), graph.destination.data<int32_t>(),
                       int32_t(graph.pair.size(0)), int32_t(graph.relation_ptr.size(0) - 1),
                       graph.factors.data<C>(), graph.is_mean, destination.data<int32_t>(),
                       relation.data<int32_t>(), by_relation.data<int32_t>(), weights.data<C>()},
                      like);
  }
};

void forward(const Options& options, const Graph& graph, Tensor x, Tensor diagonals, Tensor out) {
  const Edges edges(graph, out);
  sum_by_id(options, edges.weights, {x, graph.source}, {diagonals, edges.relation},
            edges.destination, out);
}

// Each gradient may be absent, and so may what only it needs. The plan has the orders of both.
void backward(const Options& options, const Graph& graph, Tensor source_ptr, Tensor source_order,
              Tensor grad, Tensor x, Tensor diagonals, Tensor grad_x, Tensor grad_diagonals) {
  const Edges edges(graph, grad);
  const Picked grads{grad, edges.destination};
  if (grad_x) {
    sum_in_order(options, edges.weights, grads, {diagonals, edges.relation}, source_ptr,
                 source_order, grad_x);
  }
  if (grad_diagonals) {
    sum_in_order(options, edges.weights, {x, graph.source}, grads, edges.by_relation, Tensor(),
                 grad_diagonals);
  }
}

}  // namespace

PYG_EXPORT(diagonal_matmul, forward)
PYG_EXPORT(diagonal_matmul_backward, backward)

}  // namespace pyg::relational
