// Products of uniform B-splines, with a thread for each. Python has checked every value.
#include "common/cuda/launch.h"
#include "common/cuda/scalar.cuh"
#include "common/export.h"

namespace pyg::spline {
namespace {

constexpr int kThreads = 256;

struct Problem {
  const int64_t *sizes, *spans;  // For each axis.
  int64_t edges, axes, products;
  int degree;
};

// Never fused into a later subtraction, which could leave a fraction below 0.
__device__ float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// Spline `j` of those that are not zero within a span, at its fraction `f`.
template <class C>
__device__ C piece(int degree, int j, C f) {
  const C g = 1 - f, rising = 2 * j < degree ? g : f;
  if (degree == 1) return rising;
  if (degree == 2) return j == 1 ? f * g + C(0.5) : rising * rising / 2;
  if (j == 0 || j == 3) return rising * rising * rising / 6;
  const C falling = j == 1 ? f : g;
  return falling * falling * (falling / 2 - 1) + C(2) / 3;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    basis_kernel(const Problem problem, const T* pseudo, T* basis, int64_t* index) {
  using C = Compute<T>;
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x, edge = at / problem.products;
  if (edge >= problem.edges) return;
  C product = 1;
  int64_t digits = at % problem.products, point = 0, radix = 1;
  for (int64_t axis = 0; axis < problem.axes; ++axis, digits /= problem.degree + 1) {
    const int j = digits % (problem.degree + 1);
    const C position =
        rounded_product(C(pseudo[edge * problem.axes + axis]), C(problem.spans[axis]));
    const int64_t span = position;
    product *= piece(problem.degree, j, position - C(span));
    point += (span + j) % problem.sizes[axis] * radix;
    radix *= problem.sizes[axis];
  }
  basis[at] = T(product);
  index[at] = point;
}

// All tensors are contiguous.
void spline_basis(Tensor pseudo, Tensor sizes, Tensor spans, int degree, Tensor basis,
                  Tensor index) {
  const Problem problem{sizes.data<int64_t>(), spans.data<int64_t>(), pseudo.size(0),
                        pseudo.size(1),        basis.size(1),         degree};
  with_vector_type(pseudo.dtype(), pseudo.element_size(), [&](auto vector) {
    using T = typename decltype(vector)::Element;
    Device(pseudo.device())
        .launch(basis_kernel<T>, ceil_div(problem.edges * problem.products, kThreads), kThreads, 0,
                problem, pseudo.data<const T>(), basis.data<T>(), index.data<int64_t>());
  });
}

}  // namespace
}  // namespace pyg::spline

PYG_EXPORT(spline_basis, pyg::spline::spline_basis)
