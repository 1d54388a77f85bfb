// HAN's attention across the relations of each output, and its gradients.
#pragma once

#include "common/workspace.h"
#include "matmul/products.h"
#include "reduce/gathers.h"
#include "typed_attention/dense.h"

namespace pyg::typed_attention {

// The next three are the twins of those in types/semantic.py.
struct Relations {
  Tensor ptr, of_pair, destination, destination_ptr, destination_order, output_ptr, nodes;

  explicit Relations(ArgumentReader& reader) {
    for (Tensor* each : {&ptr, &of_pair, &destination, &destination_ptr, &destination_order,
                         &output_ptr, &nodes}) {
      *each = reader.read<Tensor>();
    }
  }
};

struct Scorer {
  Tensor weight, bias, query;

  explicit Scorer(ArgumentReader& reader)
      : weight(reader.read<Tensor>()), bias(reader.read<Tensor>()), query(reader.read<Tensor>()) {}
};

struct Semantics {
  Tensor rows, keys, means, shares;

  explicit Semantics(ArgumentReader& reader) {
    for (Tensor* each : {&rows, &keys, &means, &shares}) *each = reader.read<Tensor>();
  }
};

// What the steps read and write.
template <class C>
struct State {
  Dense<C> rows, keys, means;
  C* shares;
  const C *bias, *query;
  const int32_t *ptr, *relation, *nodes;

  State(const Semantics& kept, const Scorer& scorer, const Relations& relations)
      : rows(kept.rows),
        keys(kept.keys),
        means(kept.means),
        shares(kept.shares.data<C>()),
        bias(scorer.bias.data<C>()),
        query(scorer.query.data<C>()),
        ptr(ints(relations.ptr)),
        relation(ints(relations.of_pair)),
        nodes(ints(relations.nodes)) {}

  PYG_PORTABLE C pairs_of(int64_t r) const { return ptr[r + 1] - ptr[r]; }
};

struct Count {
  int32_t* out;
  int32_t stride;

  PYG_PORTABLE void operator()(int64_t i, int64_t) const { out[i] = i * stride; }
};

template <class C>
struct Rectify : State<C> {
  PYG_PORTABLE void operator()(int64_t pair, int64_t column) const {
    C& value = this->rows(pair, column);
    value = value < 0 ? 0 : value;
  }
};

template <class C, class Steps>
struct Squash : State<C> {
  PYG_PORTABLE void operator()(int64_t pair, int64_t column) const {
    this->keys(pair, column) = Steps::tanh(this->keys(pair, column));
  }
};

// `means` holds the totals of the keys.
template <class C, class Steps>
struct Average : State<C> {
  PYG_PORTABLE void operator()(int64_t r, int64_t column) const {
    C& mean = this->means(r, column);
    mean = (mean - this->pairs_of(r) * Steps::tanh(this->bias[column])) / this->nodes[r];
  }
};

template <class C>
struct Rate : State<C> {
  C* scores;

  PYG_PORTABLE void operator()(int64_t r, int64_t) const {
    C score = 0;
    for (int64_t j = 0; j < this->means.columns; ++j) score += this->means(r, j) * this->query[j];
    scores[r] = score;
  }
};

template <class C>
struct TakeShares : State<C> {
  const int32_t* order;
  C* out;

  PYG_PORTABLE void operator()(int64_t i, int64_t) const {
    out[i] = this->shares[this->relation[order[i]]];
  }
};

// Turns the gradient of an output's shares into that of their scores.
template <class C>
struct Unshare : State<C> {
  const int32_t* output_ptr;
  C* grad;

  PYG_PORTABLE void operator()(int64_t output, int64_t) const {
    const int32_t begin = output_ptr[output], end = output_ptr[output + 1];
    C total = 0;
    for (int32_t r = begin; r < end; ++r) total += this->shares[r] * grad[r];
    for (int32_t r = begin; r < end; ++r) grad[r] = this->shares[r] * (grad[r] - total);
  }
};

template <class C>
struct Unsquash : State<C> {
  const C* grad_scores;
  Dense<C> out;

  PYG_PORTABLE void operator()(int64_t pair, int64_t column) const {
    const int32_t r = this->relation[pair];
    const C key = this->keys(pair, column);
    out(pair, column) = grad_scores[r] / this->nodes[r] * this->query[column] * (1 - key * key);
  }
};

// `grad_bias` holds what came through the keys.
template <class C, class Steps>
struct Unaverage : State<C> {
  int64_t relations;
  const C* grad_scores;
  C *grad_bias, *grad_query;

  PYG_PORTABLE void operator()(int64_t, int64_t column) const {
    C of_query = 0, of_blank = 0;
    for (int64_t r = 0; r < relations; ++r) {
      of_query += grad_scores[r] * this->means(r, column);
      of_blank += grad_scores[r] * this->pairs_of(r) / this->nodes[r];
    }
    const C blank = Steps::tanh(this->bias[column]);
    grad_bias[column] -= of_blank * this->query[column] * (1 - blank * blank);
    grad_query[column] = of_query;
  }
};

// `out` holds what came through the keys.
template <class C>
struct Unrectify : State<C> {
  const int32_t* destination;
  Dense<C> grad, out;

  PYG_PORTABLE void operator()(int64_t pair, int64_t column) const {
    const C share = this->shares[this->relation[pair]];
    const C total = out(pair, column) + share * grad(destination[pair], column);
    out(pair, column) = this->rows(pair, column) <= 0 ? 0 : total;
  }
};

template <class Steps>
void semantic_attention(const Options& options, Relations relations, Scorer scorer, Semantics kept,
                        Tensor out) {
  const int64_t pairs = kept.rows.size(0), width = out.size(1), count = kept.means.size(0);
  const Workspace whole = Workspace::ints(out, 2), scores(out, count, 1), factors(out, pairs, 1);
  const Reshaped weight(scorer.weight, {1, width, width}), bias(scorer.bias, {1, width});
  const Tensor none;
  with_wide_type(out, [&](auto zero) {
    using C = decltype(zero);
    const Steps steps(options, out);
    const State<C> state(kept, scorer, relations);
    steps.for_each(2, 1, Count{ints(whole), int32_t(pairs)});
    steps.for_each(pairs, width, Rectify<C>{state});
    segment_matmul(options, kept.rows, whole, Transposed(weight), bias, kept.keys, none, none);
    steps.for_each(pairs, width, Squash<C, Steps>{state});
    gather_sum(options, kept.keys, relations.ptr, none, none, false, none, kept.means);
    steps.for_each(count, width, Average<C, Steps>{state});
    steps.for_each(count, 1, Rate<C>{state, scores.data<C>()});
    segment_softmax(options, scores, relations.output_ptr, none, Reshaped(kept.shares, {count, 1}));
    steps.for_each(pairs, 1,
                   TakeShares<C>{state, ints(relations.destination_order), factors.data<C>()});
  });
  gather_sum(options, kept.rows, relations.destination_ptr, relations.destination_order,
             Reshaped(factors, {pairs}), false, none, out);
}

template <class Steps>
void semantic_attention_backward(const Options& options, Tensor grad, Relations relations,
                                 Scorer scorer, Semantics kept, Tensor grad_rows,
                                 Scorer grad_scorer) {
  const int64_t pairs = kept.rows.size(0), width = grad.size(1), count = kept.means.size(0);
  const Workspace whole = Workspace::ints(grad, 2), each = Workspace::ints(grad, pairs),
                  dots(grad, pairs, 1), grad_scores(grad, count, 1), grad_raw(grad, pairs, width);
  const Reshaped weight(scorer.weight, {1, width, width}),
      grad_weight(grad_scorer.weight, {1, width, width}), grad_bias(grad_scorer.bias, {1, width});
  const Tensor none;
  with_wide_type(grad, [&](auto zero) {
    using C = decltype(zero);
    using M = Dense<C>;
    const Steps steps(options, grad);
    const State<C> state(kept, scorer, relations);
    C* const of_scores = grad_scores.data<C>();
    steps.for_each(2, 1, Count{ints(whole), int32_t(pairs)});
    steps.for_each(pairs, 1, Count{ints(each), 1});
    gather_dot(options, kept.rows, each, grad, relations.destination, none,
               Reshaped(dots, {pairs}));
    gather_sum(options, dots, relations.ptr, none, none, false, none, grad_scores);
    steps.for_each(relations.output_ptr.size(0) - 1, 1,
                   Unshare<C>{state, ints(relations.output_ptr), of_scores});
    steps.for_each(pairs, width, Unsquash<C>{state, of_scores, M(grad_raw)});

    segment_outer(options, grad_raw, whole, kept.rows, grad_weight, none, none, none);
    gather_sum(options, grad_raw, whole, none, none, false, none, grad_bias);
    steps.for_each(1, width,
                   Unaverage<C, Steps>{state, count, of_scores, grad_scorer.bias.data<C>(),
                                       grad_scorer.query.data<C>()});
    segment_matmul(options, grad_raw, whole, weight, none, grad_rows, none, none);
    steps.for_each(pairs, width,
                   Unrectify<C>{state, ints(relations.destination), M(grad), M(grad_rows)});
  });
}

}  // namespace pyg::typed_attention
