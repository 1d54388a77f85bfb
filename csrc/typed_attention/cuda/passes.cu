#include "common/cuda/launch.h"
#include "common/integer.h"
#include "typed_attention/passes.h"

namespace pyg::typed_attention {
namespace {

constexpr int kThreads = 256;

template <class Step>
__global__ void __launch_bounds__(kThreads)
    cells_kernel(const int64_t rows, const int64_t columns, const Step step) {
  const uint64_t i = uint64_t{blockIdx.x} * kThreads + threadIdx.x, row = i / columns;
  if (row < rows) step(row, i - row * columns);
}

class Launches {
 public:
  Launches(const Options&, Tensor like) : device_(like.device()) {}

  template <class Step>
  void for_each(int64_t rows, int64_t columns, Step step) const {
    const int64_t blocks = ceil_div(rows * columns, kThreads);
    device_.launch(cells_kernel<Step>, blocks, kThreads, 0, rows, columns, step);
  }

  template <class C>
  __device__ static C tanh(C x) {
    return ::tanh(x);
  }

 private:
  Device device_;
};

}  // namespace

PYG_EXPORT(list_ends, list_ends<Launches>)
PYG_EXPORT(additive_softmax, additive_softmax<Launches>)
PYG_EXPORT(additive_softmax_backward, additive_softmax_backward<Launches>)
PYG_EXPORT(fold, fold<Launches>)
PYG_EXPORT(fold_backward, fold_backward<Launches>)
PYG_EXPORT(sum_over_heads, sum_over_heads<Launches>)
PYG_EXPORT(semantic_attention, semantic_attention<Launches>)
PYG_EXPORT(semantic_attention_backward, semantic_attention_backward<Launches>)

}  // namespace pyg::typed_attention
