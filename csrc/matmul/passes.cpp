// Whole passes of the typed products, so that each is one call from Python on either device.
#include "common/export.h"
#include "matmul/products.h"
#include "sort/counting_sort.h"

namespace pyg {
namespace {

// Also writes the plan of `types`, for the backward pass.
void typed_matmul(const Options& options, Tensor x, Tensor types, Tensor weight, Tensor bias,
                  Tensor out, Tensor ptr, Tensor order) {
  counting_sort(types, ptr, order);
  segment_matmul(options, x, ptr, weight, bias, out, order, order);
}

bool is_vector(Tensor index, Tensor like, int64_t length, bool may_be_int64) {
  return index.rank() == 1 && index.size(0) == length && (length < 2 || index.stride(0) == 1) &&
         index.shares_device(like) &&
         (index.dtype() == DType::kInt32 || (may_be_int64 && index.dtype() == DType::kInt64));
}

// `weight` comes with `grad_x`, and `x` with `grad_weight` and maybe `grad_bias`. `order` indexes
// all rows, or is absent.
void segment_matmul_backward(const Options& options, Tensor grad, Tensor x, Tensor ptr,
                             Tensor weight, Tensor order, Tensor grad_x, Tensor grad_weight,
                             Tensor grad_bias) {
  // Forward checked these, but assigning to `.data` can change a saved tensor unnoticed.
  const int64_t rows = grad.size(0), m = grad.size(1);
  const int64_t types = x ? grad_weight.size(0) : weight.size(0);
  const int64_t k = x ? grad_weight.size(1) : grad_x.size(1);
  check((!x || x.fits(grad, {rows, k})) && (!weight || weight.fits(grad, {types, k, m})) &&
            is_vector(ptr, grad, types + 1, true) &&
            (!order || is_vector(order, grad, rows, false)),
        order ? "typed_matmul" : "segment_matmul",
        ": an argument changed its shape, dtype or device after the forward pass");
  if (weight)
    segment_matmul(options, grad, ptr, Transposed(weight), Tensor(), grad_x, order, order);
  if (x) segment_outer(options, x, ptr, grad, grad_weight, grad_bias, order, order);
}

}  // namespace

PYG_EXPORT(segment_matmul, segment_matmul)
PYG_EXPORT(segment_outer, segment_outer)
PYG_EXPORT(typed_matmul, typed_matmul)
PYG_EXPORT(segment_matmul_backward, segment_matmul_backward)

}  // namespace pyg
