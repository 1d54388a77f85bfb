#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "matmul/cuda/describe.h"
#include "matmul/cuda/mainloop/math.cuh"
#include "matmul/cuda/scheduler/offsets.cuh"

namespace pyg::matmul {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kProbeThreads = 90;
#else
constexpr int kProbeThreads = 80;
#endif

// Never launched. Its bound tells which code the driver chose for a device: a Hopper GPU may be
// running code built for an older one.
__global__ void __launch_bounds__(kProbeThreads) probe_kernel() {}

// Throws if the library has no code at all for the device.
bool runs_sm90_code(const Device& device) {
  static PerDevice threads;
  return 90 == threads.get(device.index(), [] {
    cudaFuncAttributes attributes;
    check_cuda(cudaFuncGetAttributes(&attributes, probe_kernel));
    return attributes.maxThreadsPerBlock;
  });
}

bool has_sm90(int index) {
  int driver;
  check_cuda(cudaDriverGetVersion(&driver));
  check(driver >= 12010, "pyg_lib: kernel parameters above 4 KB need driver R530, for CUDA 12.1");
  return runs_sm90_code(Device(index));
}

int64_t count_launches(bool of_sm90) { return launches[of_sm90]; }

enum class Fp32 { kTf32, kTripleTf32, kFma };

// Calls `body(Products<Math>{}, context)` for the dtype and on the device of `like`, and returns 0.
// If that needs a workspace and there is none, launches nothing and returns its size in bytes.
template <class Body>
int64_t with_products(Tensor like, Tensor workspace, Fp32 fp32, Family family, Body body) {
  const Device device(like.device());
  if (!runs_sm90_code(device)) family = Family::kSm80;
  const auto run = [&](auto products) -> int64_t {
    const int64_t bytes = body(products, Context{device, family, false, nullptr});
    if (bytes > (workspace ? workspace.size(0) : 0)) return bytes;
    body(products, Context{device, family, true, workspace.data()});
    return 0;
  };
  switch (like.dtype()) {
    case DType::kFloat16:
      return run(Products<Float16>{});
    case DType::kBFloat16:
      return run(Products<BFloat16>{});
    case DType::kFloat64:
      return run(Products<Float64>{});
    case DType::kFloat32:
      if (fp32 == Fp32::kTf32) return run(Products<Tf32>{});
      return fp32 == Fp32::kFma ? run(Products<Float32>{}) : run(Products<TripleTf32>{});
    default:
      fail("pyg_lib: the CUDA products take floating-point tensors only");
  }
}

bool has_result(const MatmulProblem& problem) {
  return problem.segments.types > 0 && problem.segments.rows > 0 && problem.out_width > 0;
}

bool has_result(const OuterProblem& problem) {
  return problem.segments.types > 0 && problem.b_width > 0 &&
         (problem.a_width > 0 || problem.sums.data);
}

// With nothing to compute, a bad `ptr` is still an error.
template <Op kOp>
int64_t only_check(const Segments& segments, Tensor like) {
  launch_assert_valid<kOp>(segments, Device(like.device()));
  return 0;
}

int64_t segment_matmul(Tensor workspace, Fp32 fp32, Family family, Tensor x, Tensor ptr,
                       Tensor weight, Tensor bias, Tensor out, Tensor x_index, Tensor out_index) {
  const MatmulProblem problem = describe_matmul({x, x_index}, ptr, weight, bias, {out, out_index});
  if (!has_result(problem)) return only_check<Op::kMatmul>(problem.segments, x);
  return with_products(x, workspace, fp32, family, [&](auto products, const Context& context) {
    return products.segment_matmul(problem, context);
  });
}

int64_t segment_outer(Tensor workspace, Fp32 fp32, Family family, Tensor a, Tensor ptr, Tensor b,
                      Tensor out, Tensor sums, Tensor a_index, Tensor b_index) {
  const OuterProblem problem = describe_outer({a, a_index}, ptr, {b, b_index}, out, sums);
  if (!has_result(problem)) return only_check<Op::kOuter>(problem.segments, a);
  return with_products(a, workspace, fp32, family, [&](auto products, const Context& context) {
    return products.segment_outer(problem, context);
  });
}

int64_t segment_syrk(Tensor workspace, Fp32 fp32, Family family, Tensor x, Tensor ptr, Tensor out) {
  const OuterProblem problem = describe_outer({x, Tensor()}, ptr, {x, Tensor()}, out, Tensor());
  if (!has_result(problem)) return only_check<Op::kSyrk>(problem.segments, x);
  return with_products(x, workspace, fp32, family, [&](auto products, const Context& context) {
    return products.segment_syrk(problem, context);
  });
}

int64_t batched_syrk(Tensor workspace, Fp32 fp32, Family family, Tensor a, Tensor c, double alpha,
                     double beta, double shift, Tensor out) {
  const SyrkProblem problem = describe_syrk(a, c, alpha, beta, shift, out);
  if (problem.matrices == 0 || problem.width == 0) return 0;
  return with_products(a, workspace, fp32, family, [&](auto products, const Context& context) {
    return products.batched_syrk(problem, context);
  });
}

bool fits(Tensor tensor, Tensor like, std::initializer_list<int64_t> shape) {
  if (tensor.rank() != static_cast<int>(shape.size())) return false;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.size(axis) != shape.begin()[axis]) return false;
  }
  return tensor.dtype() == like.dtype() && tensor.shares_device(like);
}

bool is_index(Tensor tensor, Tensor like, DType dtype) {
  return tensor.rank() == 1 && is_contiguous_along(tensor, 0) && tensor.dtype() == dtype &&
         tensor.shares_device(like);
}

// `weight` and `grad_x` may be absent, and so may `grad_bias` and `order`, which indexes all rows.
int64_t segment_matmul_backward(Tensor workspace, Fp32 fp32, Family family, Tensor x, Tensor ptr,
                                Tensor weight, Tensor grad, Tensor grad_x, Tensor grad_weight,
                                Tensor grad_bias, Tensor order) {
  // Forward checked these, but assigning to `.data` can change a saved tensor unnoticed.
  const int64_t types = grad_weight.size(0), k = grad_weight.size(1), m = grad_weight.size(2);
  check(fits(x, grad, {grad.size(0), k}) && (!weight || fits(weight, grad, {types, k, m})) &&
            (is_index(ptr, grad, DType::kInt64) || is_index(ptr, grad, DType::kInt32)) &&
            (!order || (is_index(order, grad, DType::kInt32) && order.size(0) == grad.size(0))),
        order ? "typed_matmul" : "segment_matmul",
        ": an argument changed its shape, dtype or device after the forward pass");
  const MatmulProblem rows =
      weight ? describe_matmul_backward({grad, order}, ptr, weight, {grad_x, order})
             : MatmulProblem{};
  const OuterProblem weights =
      describe_outer({x, order}, ptr, {grad, order}, grad_weight, grad_bias);
  return with_products(x, workspace, fp32, family, [&](auto products, const Context& context) {
    const int64_t bytes = has_result(rows) ? products.segment_matmul(rows, context) : 0;
    return std::max(bytes, has_result(weights) ? products.segment_outer(weights, context) : 0);
  });
}

MatmulProblem describe_matmul_pair(Tensor x, Tensor weight, Tensor out, Tensor bias) {
  return describe_matmul({x, Tensor()}, Tensor(), weight, bias, {out, Tensor()});
}

OuterProblem describe_outer_pair(Tensor a, Tensor b, Tensor out, Tensor sums) {
  return describe_outer({a, Tensor()}, Tensor(), {b, Tensor()}, out, sums);
}

// `tensors` holds three lists of `count`, one after another, and maybe a fourth.
template <auto kDescribe>
int64_t grouped(Tensor workspace, Fp32 fp32, Family family, size_t count,
                const std::vector<Tensor>& tensors) {
  std::vector<decltype(kDescribe(Tensor(), Tensor(), Tensor(), Tensor()))> problems;
  problems.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const auto problem =
        kDescribe(tensors.at(i), tensors.at(count + i), tensors.at(2 * count + i),
                  tensors.size() > 3 * count ? tensors.at(3 * count + i) : Tensor());
    if (has_result(problem)) problems.push_back(problem);
  }
  return with_products(
      tensors.at(0), workspace, fp32, family,
      [&](auto products, const Context& context) { return products.grouped(problems, context); });
}

}  // namespace
}  // namespace pyg::matmul

PYG_EXPORT(has_sm90, pyg::matmul::has_sm90)
PYG_EXPORT(count_launches, pyg::matmul::count_launches)
PYG_EXPORT(segment_matmul, pyg::matmul::segment_matmul)
PYG_EXPORT(segment_outer, pyg::matmul::segment_outer)
PYG_EXPORT(segment_syrk, pyg::matmul::segment_syrk)
PYG_EXPORT(batched_syrk, pyg::matmul::batched_syrk)
PYG_EXPORT(segment_matmul_backward, pyg::matmul::segment_matmul_backward)
PYG_EXPORT(grouped_matmul, pyg::matmul::grouped<pyg::matmul::describe_matmul_pair>)
PYG_EXPORT(grouped_outer, pyg::matmul::grouped<pyg::matmul::describe_outer_pair>)
