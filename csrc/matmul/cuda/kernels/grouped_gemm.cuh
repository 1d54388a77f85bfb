// grouped_matmul on CUTLASS's grouped GEMM.
#pragma once

#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include <algorithm>
#include <vector>

#include "common/integer.h"
#include "matmul/cuda/mainloop/math.cuh"
#include "matmul/cuda/mainloop/shared_tile.cuh"
#include "matmul/cuda/problem.h"

namespace pyg::matmul {

template <class Math, bool kAligned, bool kTransposed>
struct GroupedGemm {
  using Element = typename Math::Element;
  using Accumulator = typename Math::Accumulator;
  template <int kM, int kN, int kK>
  using Shape = cutlass::gemm::GemmShape<kM, kN, kK>;
  using RowMajor = cutlass::layout::RowMajor;

  static constexpr bool kFma = kUsesFma<Math>;
  static constexpr int kVector = kAligned ? 16 / sizeof(Element) : 1;
  static constexpr int kDepth = kFma ? 8 : 64 / sizeof(Element);
  static constexpr int kM = sizeof(Element) == 8 ? 64 : 128, kN = 64;
  // Deeper pipelines use `cp.async`, which cannot move a single 16-bit element.
  static constexpr int kStages = kVector * sizeof(Element) == 2 ? 2 : 4;
  static constexpr auto kReal = cutlass::ComplexTransform::kNone;

  using WeightLayout = std::conditional_t<kTransposed, cutlass::layout::ColumnMajor, RowMajor>;
  using Unit = std::conditional_t<kFma, cutlass::arch::OpClassSimt, cutlass::arch::OpClassTensorOp>;
  using Instruction = std::conditional_t<kFma, Shape<1, 1, 1>, Shape<16, 8, kDepth / 2>>;
  using AddBias =
      cutlass::epilogue::thread::LinearCombination<Element, kVector, Accumulator, Accumulator>;

  using Kernel = typename cutlass::gemm::kernel::DefaultGemmGrouped<
      Element, RowMajor, kReal, kVector,      // x
      Element, WeightLayout, kReal, kVector,  // weight
      Element, RowMajor, Accumulator,         // out
      Unit, cutlass::arch::Sm80, Shape<kM, kN, kDepth>, Shape<kM / 2, kN / 2, kDepth>, Instruction,
      AddBias, cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, kStages,
      cutlass::gemm::kernel::GroupScheduleMode::kDeviceOnly,
      cutlass::arch::OpMultiplyAdd>::GemmKernel;
};

// CUTLASS wants its problems as arrays on the device. As a kernel argument they need no copy of
// their own, and a CUDA graph can capture them.
struct GemmTable {
  static constexpr int kCapacity = 64;
  struct Column {
    void* data[kCapacity];
    int64_t stride[kCapacity];
  };

  int count = 0;
  cutlass::gemm::GemmCoord sizes[kCapacity];
  Column x, weight, bias, out;

  void add(const MatmulProblem& problem) {
    const auto put = [&](Column& column, const Matrix& matrix) {
      column.data[count] = matrix.data;
      column.stride[count] = matrix.row_stride;  // 0 for the bias, which repeats it.
    };
    put(x, problem.x), put(weight, problem.weight), put(bias, problem.bias), put(out, problem.out);
    sizes[count++] = {static_cast<int>(problem.segments.rows), problem.out_width, problem.in_width};
  }
};

template <class Gemm>
__global__ void __launch_bounds__(Gemm::Kernel::kThreadCount)
    cutlass_grouped_gemm_kernel(const __grid_constant__ GemmTable table) {
  using Kernel = typename Gemm::Kernel;
  using Accumulator = typename Gemm::Accumulator;
  GemmTable& t = const_cast<GemmTable&>(table);  // CUTLASS only reads it.
  const auto data = [](auto& column) {
    return reinterpret_cast<typename Gemm::Element**>(column.data);
  };
  const typename Kernel::Arguments arguments(
      t.sizes, t.count, gridDim.x, {Accumulator(1), Accumulator(t.bias.data[0] != nullptr)},
      data(t.x), data(t.weight), data(t.bias), data(t.out), t.x.stride, t.weight.stride,
      t.bias.stride, t.out.stride);
  Kernel()(typename Kernel::Params(arguments), shared_storage<typename Kernel::SharedStorage>());
}

template <class Gemm>
void launch_grouped_gemm(const std::vector<const MatmulProblem*>& problems, const Device& device) {
  constexpr auto kKernel = cutlass_grouped_gemm_kernel<Gemm>;
  constexpr int kThreads = Gemm::Kernel::kThreadCount;
  constexpr int kSharedBytes = sizeof(typename Gemm::Kernel::SharedStorage);
  static_assert(kSharedBytes <= kSm80SharedBytes);
  for (auto next = problems.begin(); next != problems.end();) {
    GemmTable table;
    int64_t tiles = 0;
    for (; next != problems.end() && table.count < GemmTable::kCapacity; ++next) {
      table.add(**next);
      tiles += ceil_div((*next)->segments.rows, Gemm::kM) * ceil_div((*next)->out_width, Gemm::kN);
    }
    const int64_t capacity = device.capacity<kKernel>(kThreads, kSharedBytes);
    device.launch(kKernel, std::min(tiles, capacity), kThreads, kSharedBytes, table);
  }
}

// The problems all have a bias or all have none, and no size of theirs is 0.
template <class Math>
void grouped_gemm(const std::vector<MatmulProblem>& problems, const Device& device) {
  constexpr bool kVectors = !kUsesFma<Math>;
  std::vector<const MatmulProblem*> kinds[2][2];
  for (const MatmulProblem& p : problems) {
    const int bytes = std::min({p.x.vector_bytes, p.weight.vector_bytes, p.out.vector_bytes,
                                p.bias.data ? p.bias.vector_bytes : 16});
    kinds[kVectors && bytes == 16][p.weight_is_transposed].push_back(&p);
  }
  launch_grouped_gemm<GroupedGemm<Math, false, false>>(kinds[false][false], device);
  launch_grouped_gemm<GroupedGemm<Math, false, true>>(kinds[false][true], device);
  launch_grouped_gemm<GroupedGemm<Math, kVectors, false>>(kinds[true][false], device);
  launch_grouped_gemm<GroupedGemm<Math, kVectors, true>>(kinds[true][true], device);
}

}  // namespace pyg::matmul
