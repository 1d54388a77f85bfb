#include <atomic>
#include <cstdint>
#include <vector>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "matmul/cuda/describe.h"
#include "matmul/cuda/mainloop/math.cuh"
#include "matmul/cuda/scheduler/offsets.cuh"
#include "matmul/products.h"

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

// So that tests on any GPU reach the kernels for those with little shared memory.
std::atomic<bool> acts_lean;
void act_lean(bool is_on) { acts_lean = is_on; }

// Calls `body(Products<Math>{}, context)` for the dtype and on the device of `like`.
template <class Body>
void with_products(Tensor like, const Options& options, Body body) {
  const Device device(like.device());
  const Family family = runs_sm90_code(device) ? options.family : Family::kSm80;
  const bool is_lean = acts_lean || device.blocks_that_fit_an_sm(kSm80SharedBytes) < 2;
  const Context context{device, family, is_lean, like};
  switch (like.dtype()) {
    case DType::kFloat16:
      return body(Products<Float16>{}, context);
    case DType::kBFloat16:
      return body(Products<BFloat16>{}, context);
    case DType::kFloat64:
      return body(Products<Float64>{}, context);
    case DType::kFloat32:
      if (options.fp32 == Fp32::kTf32) return body(Products<Tf32>{}, context);
      if (options.fp32 == Fp32::kFma) return body(Products<Float32>{}, context);
      return body(Products<TripleTf32>{}, context);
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
void only_check(const Segments& segments, Tensor like) {
  launch_assert_valid<kOp>(segments, Device(like.device()));
}

void segment_syrk(const Options& options, Tensor x, Tensor ptr, Tensor out) {
  const OuterProblem problem = describe_outer({x, Tensor()}, ptr, {x, Tensor()}, out, Tensor());
  if (!has_result(problem)) return only_check<Op::kSyrk>(problem.segments, x);
  with_products(x, options, [&](auto products, const Context& context) {
    products.segment_syrk(problem, context);
  });
}

void batched_syrk(const Options& options, Tensor a, Tensor c, double alpha, double beta,
                  double shift, Tensor out) {
  const SyrkProblem problem = describe_syrk(a, c, alpha, beta, shift, out);
  if (problem.matrices == 0 || problem.width == 0) return;
  with_products(a, options, [&](auto products, const Context& context) {
    products.batched_syrk(problem, context);
  });
}

template <class Describe>
void grouped(const Options& options, const std::vector<Pair>& pairs, Describe describe) {
  std::vector<decltype(describe(pairs[0]))> problems;
  problems.reserve(pairs.size());
  for (const Pair& pair : pairs) {
    if (const auto problem = describe(pair); has_result(problem)) problems.push_back(problem);
  }
  with_products(pairs.at(0).out, options, [&](auto products, const Context& context) {
    products.grouped(problems, context);
  });
}

}  // namespace

PYG_EXPORT(has_sm90, has_sm90)
PYG_EXPORT(count_launches, count_launches)
PYG_EXPORT(act_lean, act_lean)
PYG_EXPORT(segment_syrk, segment_syrk)
PYG_EXPORT(batched_syrk, batched_syrk)

}  // namespace pyg::matmul

namespace pyg {

using namespace matmul;

void segment_matmul(const Options& options, Tensor x, Tensor ptr, Tensor weight, Tensor bias,
                    Tensor out, Tensor x_index, Tensor out_index) {
  const MatmulProblem problem = describe_matmul({x, x_index}, ptr, weight, bias, {out, out_index});
  if (!has_result(problem)) return only_check<Op::kMatmul>(problem.segments, x);
  with_products(x, options, [&](auto products, const Context& context) {
    products.segment_matmul(problem, context);
  });
}

void segment_outer(const Options& options, Tensor a, Tensor ptr, Tensor b, Tensor out, Tensor sums,
                   Tensor a_index, Tensor b_index) {
  const OuterProblem problem = describe_outer({a, a_index}, ptr, {b, b_index}, out, sums);
  if (!has_result(problem)) return only_check<Op::kOuter>(problem.segments, a);
  with_products(a, options, [&](auto products, const Context& context) {
    products.segment_outer(problem, context);
  });
}

void grouped_matmul(const Options& options, const std::vector<Pair>& pairs) {
  grouped(options, pairs, [](const Pair& pair) {
    return describe_matmul({pair.left, Tensor()}, Tensor(), pair.right, pair.row,
                           {pair.out, Tensor()});
  });
}

void grouped_outer(const Options& options, const std::vector<Pair>& pairs) {
  grouped(options, pairs, [](const Pair& pair) {
    return describe_outer({pair.left, Tensor()}, Tensor(), {pair.right, Tensor()}, pair.out,
                          pair.row);
  });
}

}  // namespace pyg
