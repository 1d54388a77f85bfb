// The softmax of leaky_relu(the pair's term + the edge's term), and its gradient.
#pragma once

#include "attention/attention.h"
#include "common/workspace.h"
#include "reduce/gathers.h"
#include "typed_attention/dense.h"

namespace pyg::typed_attention {

// The edges that share a softmax.
struct Rivals {
  Tensor ptr, order, group;

  explicit Rivals(ArgumentReader& reader)
      : ptr(reader.read<Tensor>()), order(reader.read<Tensor>()), group(reader.read<Tensor>()) {}
};

template <class C>
struct Additive {
  Dense<C> terms;
  const int32_t* pair;
  int64_t pairs;
  C slope;

  Additive(Tensor terms, Tensor pair, double slope)
      : terms(terms), pair(ints(pair)), pairs(terms.size(0) - pair.size(0)), slope(slope) {}

  PYG_PORTABLE C inner(int64_t edge, int64_t head) const {
    return terms(pair[edge], head) + terms(pairs + edge, head);
  }
};

template <class C>
struct Score {
  Additive<C> sum;
  Dense<C> out;

  PYG_PORTABLE void operator()(int64_t edge, int64_t head) const {
    const C inner = sum.inner(edge, head);
    out(edge, head) = attention::times_slope(inner, inner, sum.slope);
  }
};

template <class C>
struct Multiply {
  Dense<C> left, right, out;

  PYG_PORTABLE void operator()(int64_t edge, int64_t head) const {
    out(edge, head) = left(edge, head) * right(edge, head);
  }
};

// `grad` holds the weights times their gradient, and `totals` each group's sum of that.
template <class C>
struct Unscore {
  Additive<C> sum;
  Dense<C> weights, totals, grad;
  const int32_t* group;

  PYG_PORTABLE void operator()(int64_t edge, int64_t head) const {
    const C of_score = grad(edge, head) - weights(edge, head) * totals(group[edge], head);
    grad(edge, head) = attention::times_slope(of_score, sum.inner(edge, head), sum.slope);
  }
};

template <class Steps>
void additive_softmax(const Options& options, Tensor terms, Tensor pair, double slope,
                      Rivals rivals, Tensor weights) {
  const int64_t edges = weights.size(0), heads = weights.size(1);
  const Workspace scores(weights, edges, heads);
  with_wide_type(terms, [&](auto zero) {
    using C = decltype(zero);
    Steps(options, terms).for_each(edges, heads, Score<C>{{terms, pair, slope}, Dense<C>(scores)});
  });
  segment_softmax(options, scores, rivals.ptr, rivals.order, weights);
}

template <class Steps>
void additive_softmax_backward(const Options& options, Tensor grad, Tensor used, Tensor weights,
                               Tensor terms, Tensor pair, Tensor pair_ptr, double slope,
                               Rivals rivals, Tensor grad_terms) {
  const int64_t edges = weights.size(0), heads = weights.size(1), pairs = terms.size(0) - edges;
  const Reshaped of_pairs(grad_terms, {pairs, heads}),
      of_edges(grad_terms, {edges, heads}, pairs * heads);
  const Workspace totals(weights, rivals.ptr.size(0) - 1, heads);
  with_wide_type(terms, [&](auto zero) {
    using C = decltype(zero);
    using M = Dense<C>;
    const Steps steps(options, terms);
    steps.for_each(edges, heads, Multiply<C>{M(grad), M(used), M(of_edges)});
    gather_sum(options, of_edges, rivals.ptr, rivals.order, Tensor(), false, Tensor(), totals);
    steps.for_each(
        edges, heads,
        Unscore<C>{{terms, pair, slope}, M(weights), M(totals), M(of_edges), ints(rivals.group)});
  });
  gather_sum(options, of_edges, pair_ptr, Tensor(), Tensor(), false, Tensor(), of_pairs);
}

}  // namespace pyg::typed_attention
