// RGAT's vectors [roles, scores, in], which are its matrices times `k` and times `q`: how they are
// made, and the gradients that pass through them.
#pragma once

#include "common/workspace.h"
#include "reduce/gathers.h"
#include "typed_attention/dense.h"

namespace pyg::typed_attention {

// The twin of that in types/folded.py.
struct Folded {
  Tensor weight, k, q;

  explicit Folded(ArgumentReader& reader)
      : weight(reader.read<Tensor>()), k(reader.read<Tensor>()), q(reader.read<Tensor>()) {}
};

// A whole matrix counts as one block. The rows of all relations' blocks lie end to end.
template <class C>
struct Factors {
  int64_t relations, scores, in_width, block_in, block_out;
  C *weight, *k, *q, *vectors;

  Factors(const Folded& folded, Tensor vectors)
      : relations(folded.weight.size(0)),
        scores(vectors.size(1)),
        in_width(vectors.size(2)),
        block_in(folded.weight.size(folded.weight.rank() - 2)),
        block_out(folded.weight.size(folded.weight.rank() - 1)),
        weight(folded.weight.data<C>()),
        k(folded.k.data<C>()),
        q(folded.q.data<C>()),
        vectors(vectors.data<C>()) {}

  // Of `k` and then of `q`, from the row that meets the first column of an input's block.
  PYG_PORTABLE C* column(int64_t which, int64_t input) const {
    return (which < scores ? k + which : q + which - scores) +
           input / block_in * block_out * scores;
  }

  // The vector that such a column gives.
  PYG_PORTABLE C* vector(int64_t relation, int64_t which) const {
    const int64_t role = which < scores ? relation : relations + relation;
    return vectors + (role * scores + (which < scores ? which : which - scores)) * in_width;
  }
};

// Separate sums keep a CPU from waiting for each addition.
template <class C>
PYG_PORTABLE C dot(const C* a, int64_t a_stride, const C* b, int64_t b_stride, int64_t length) {
  C sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= length; i += 4) {
    for (int j = 0; j < 4; ++j) sums[j] += a[(i + j) * a_stride] * b[(i + j) * b_stride];
  }
  for (; i < length; ++i) sums[0] += a[i * a_stride] * b[i * b_stride];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class C>
struct Fold {
  Factors<C> f;

  PYG_PORTABLE void operator()(int64_t row, int64_t which) const {
    const int64_t relation = row / f.in_width, input = row - relation * f.in_width;
    f.vector(relation, which)[input] =
        dot(f.weight + row * f.block_out, 1, f.column(which, input), f.scores, f.block_out);
  }
};

// In the next three, `vectors` is their gradient. Here `weight` is a gradient too.
template <class C>
struct UnfoldWeight {
  Factors<C> f;

  PYG_PORTABLE void operator()(int64_t row, int64_t output) const {
    const int64_t relation = row / f.in_width, input = row - relation * f.in_width;
    const auto through = [&](int64_t first) {
      return dot(f.vector(relation, first) + input, f.in_width,
                 f.column(first, input) + output * f.scores, 1, f.scores);
    };
    f.weight[row * f.block_out + output] += through(0) + through(f.scores);
  }
};

// Each relation's share in the gradient of each column.
template <class C>
struct UnfoldColumns {
  Factors<C> f;
  Dense<C> shares;

  PYG_PORTABLE void operator()(int64_t row, int64_t output) const {
    const int64_t relation = row / (2 * f.scores), which = row - relation * 2 * f.scores;
    const int64_t block = output / f.block_out, input = block * f.block_in;
    const C* const weights = f.weight + (relation * f.in_width + input - block) * f.block_out;
    shares(row, output) =
        dot(weights + output, f.block_out, f.vector(relation, which) + input, 1, f.block_in);
  }
};

// Here `k` and `q` are gradients too.
template <class C>
struct AddShares {
  Factors<C> f;
  Dense<C> shares;

  PYG_PORTABLE void operator()(int64_t which, int64_t output) const {
    C total = 0;
    for (int64_t r = 0; r < f.relations; ++r) total += shares(r * 2 * f.scores + which, output);
    f.column(which, 0)[output * f.scores] = total;
  }
};

// Makes each head of an entry a term of its own. Row i also serves offset i.
template <class C>
struct SplitEntries {
  Dense<C> weights, factors;
  int64_t entries, nodes;
  const int32_t *ptr, *other, *edge;
  int32_t *split_ptr, *rows;

  PYG_PORTABLE void operator()(int64_t i, int64_t head) const {
    const int64_t heads = weights.columns;
    if (i <= nodes && head == 0) split_ptr[i] = ptr[i] * heads;
    if (i >= entries) return;
    rows[i * heads + head] = other[i] * heads + head;
    // Like the segment kernels, it stays in bounds even for a damaged plan.
    factors(i, head) = weights(uint32_t(edge[i]) < entries ? edge[i] : 0, head);
  }
};

template <class Steps>
void fold(const Options& options, Folded folded, Tensor vectors) {
  with_wide_type(vectors, [&](auto zero) {
    const Factors<decltype(zero)> f(folded, vectors);
    Steps(options, vectors)
        .for_each(f.relations * f.in_width, 2 * f.scores, Fold<decltype(zero)>{f});
  });
}

template <class Steps>
void fold_backward(const Options& options, Tensor grad, Folded folded, Folded grads) {
  const int64_t out_width = folded.k.size(0);
  with_wide_type(grad, [&](auto zero) {
    using C = decltype(zero);
    const Factors<C> given(folded, grad), found(grads, grad);
    Factors<C> mixed = given;
    mixed.weight = found.weight;
    const int64_t columns = 2 * given.scores;
    const Workspace shares(grad, given.relations * columns, out_width);
    const Steps steps(options, grad);
    steps.for_each(given.relations * given.in_width, given.block_out, UnfoldWeight<C>{mixed});
    steps.for_each(given.relations * columns, out_width, UnfoldColumns<C>{given, Dense<C>(shares)});
    steps.for_each(columns, out_width, AddShares<C>{found, Dense<C>(shares)});
  });
}

template <class Steps>
void sum_over_heads(const Options& options, Tensor weights, Tensor vectors, Tensor ptr,
                    Tensor other, Tensor edge, Tensor out) {
  const int64_t entries = weights.size(0), heads = weights.size(1), nodes = out.size(0);
  const Workspace split_ptr = Workspace::ints(out, nodes + 1),
                  rows = Workspace::ints(out, entries * heads), factors(out, entries, heads);
  with_wide_type(out, [&](auto zero) {
    using C = decltype(zero);
    Steps(options, out)
        .for_each(std::max(entries, nodes + 1), heads,
                  SplitEntries<C>{Dense<C>(weights), Dense<C>(factors), entries, nodes, ints(ptr),
                                  ints(other), ints(edge), ints(split_ptr), ints(rows)});
  });
  gather_sum(options, Reshaped(vectors, {vectors.size(0) * heads, out.size(1)}), split_ptr, rows,
             Reshaped(factors, {entries * heads}), false, Tensor(), out);
}

}  // namespace pyg::typed_attention
