// Products over lists. Python would take longer to check a small pair than to multiply it, so the
// checks are here. They only refuse, and Python then words the error.
#include <deque>
#include <vector>

#include "common/export.h"
#include "matmul/products.h"

namespace pyg {
namespace {

using Tensors = List<Tensor>;

Tensor maybe(const Tensors& tensors, size_t i) {
  return tensors.empty() ? Tensor() : tensors.at(i);
}

void refuse_unless(bool fits) {
  check(fits, "grouped_matmul: the shapes, dtypes or devices of a pair do not fit");
}

// Each of `outs` is a matrix, made from the rows of its input and the columns of its weight.
void forward(const Options& options, const Tensors& xs, const Tensors& weights,
             const Tensors& biases, const Tensors& outs) {
  std::vector<Pair> pairs(outs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto& [x, weight, out, bias] =
        pairs[i] = {xs.at(i), weights.at(i), outs[i], maybe(biases, i)};
    refuse_unless(x.rank() == 2 && x.fits(outs[0], {out.size(0), x.size(1)}) &&
                  weight.fits(x, {x.size(1), out.size(1)}) &&
                  (!bias || bias.fits(x, {out.size(1)})));
  }
  grouped_matmul(options, pairs);
}

void outer(const Options& options, const Tensors& as, const Tensors& bs, const Tensors& outs,
           const Tensors& sums) {
  std::vector<Pair> pairs(outs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto& [a, b, out, _] = pairs[i] = {as.at(i), bs.at(i), outs[i], maybe(sums, i)};
    refuse_unless(a.rank() == 2 && a.fits(outs[0], {a.size(0), out.size(0)}) &&
                  b.fits(a, {a.size(0), out.size(1)}) && out.fits(a, {a.size(1), b.size(1)}));
  }
  grouped_outer(options, pairs);
}

// Any list of gradients may be empty, but `grad_biases` needs `grad_weights`.
void backward(const Options& options, const Tensors& grads, const Tensors& xs,
              const Tensors& weights, const Tensors& grad_xs, const Tensors& grad_weights,
              const Tensors& grad_biases) {
  std::deque<Transposed> transposed;
  std::vector<Pair> pairs(grad_xs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Tensor grad = grads.at(i), weight = weights.at(i);
    refuse_unless(weight.fits(grads[0], {grad_xs[i].size(1), grad.size(1)}));
    pairs[i] = {grad, transposed.emplace_back(weight), grad_xs[i], Tensor()};
  }
  if (!pairs.empty()) grouped_matmul(options, pairs);
  if (!grad_weights.empty()) outer(options, xs, grads, grad_weights, grad_biases);
}

}  // namespace

PYG_EXPORT(grouped_matmul, forward)
PYG_EXPORT(grouped_outer, outer)
PYG_EXPORT(grouped_matmul_backward, backward)

}  // namespace pyg
