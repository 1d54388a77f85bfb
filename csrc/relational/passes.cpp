// The two passes of relational_matmul, each one call from Python on either device. The vectors are
// those of a `PairIndex`, and `edge_weight` is in the order in which its pass reads the edges.
#include "blocks/products.h"
#include "blocks/view.h"
#include "common/export.h"
#include "common/workspace.h"
#include "matmul/products.h"
#include "reduce/gathers.h"

namespace pyg {
namespace {

// `weight` holds matrices, or the blocks on their diagonals.
void multiply(const Options& options, Tensor x, Tensor ptr, Tensor weight, Tensor out,
              Tensor x_index) {
  if (weight.rank() == 4) return block_matmul(options, x, ptr, weight, out, x_index);
  segment_matmul(options, x, ptr, weight, Tensor(), out, x_index, Tensor());
}

void forward(const Options& options, Tensor x, Tensor weight, Tensor edge_weight, bool is_mean,
             Tensor pair_ptr, Tensor source, Tensor relation_ptr, Tensor destination_ptr,
             Tensor destination_order, Tensor sums, Tensor out) {
  gather_sum(options, x, pair_ptr, source, edge_weight, is_mean, Tensor(), sums);
  const Workspace products(out, sums.size(0), out.size(1));
  multiply(options, sums, relation_ptr, weight, products, Tensor());
  gather_sum(options, products, destination_ptr, destination_order, Tensor(), false, Tensor(), out);
}

// Each gradient may be absent, and so may what only it needs. `mean_ptr` is `pair_ptr` for a mean.
void backward(const Options& options, Tensor grad, Tensor x, Tensor sums, Tensor weight,
              Tensor edge_weight, Tensor mean_ptr, Tensor source, Tensor pair, Tensor source_ptr,
              Tensor source_pair, Tensor relation_ptr, Tensor destination, Tensor grad_x,
              Tensor grad_weight, Tensor grad_edge_weight) {
  if (grad_weight && grad_weight.rank() == 4) {
    block_outer(options, sums, relation_ptr, grad, grad_weight, destination);
  } else if (grad_weight) {
    segment_outer(options, sums, relation_ptr, grad, grad_weight, Tensor(), Tensor(), destination);
  }
  if (!grad_x && !grad_edge_weight) return;
  const Workspace grad_sums(grad, destination.size(0), (grad_x ? grad_x : x).size(1));
  const int last = weight.rank() - 1;
  multiply(options, grad, relation_ptr, View(weight).transpose(last - 1, last), grad_sums,
           destination);
  if (grad_x)
    gather_sum(options, grad_sums, source_ptr, source_pair, edge_weight, false, mean_ptr, grad_x);
  if (grad_edge_weight) gather_dot(options, x, source, grad_sums, pair, mean_ptr, grad_edge_weight);
}

}  // namespace

PYG_EXPORT(relational_matmul, forward)
PYG_EXPORT(relational_matmul_backward, backward)

}  // namespace pyg
