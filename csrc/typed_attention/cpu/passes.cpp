#include "typed_attention/passes.h"

#include <algorithm>
#include <cmath>

#include "common/cpu/parallel.h"
#include "common/integer.h"
#include "reduce/cpu/exp.h"

namespace pyg::typed_attention {
namespace {

class Loops {
 public:
  Loops(const Options& options, Tensor) : threads_(options.threads) {}

  template <class Step>
  void for_each(int64_t rows, int64_t columns, Step step) const {
    if (columns == 0) return;
    const int64_t run = ceil_div(kRunCells, columns);
    cpu::with_isa([&](auto isa) {
      cpu::parallel_for(
          ceil_div(rows, run), threads_, [](int64_t) { return 2 * kRunCells; },
          [&](int64_t i) {
            const int64_t end = std::min((i + 1) * run, rows);
            decltype(isa)::template call<visit<Step>>(step, i * run, end, columns);
          });
    });
  }

  // Unlike the library's, it vectorises. Its error is a few units in the last place of 1.
  template <class C>
  PYG_INLINE static C tanh(C x) {
    const C decay = cpu::exp_of_negative(-2 * std::abs(x));
    return std::copysign((1 - decay) / (1 + decay), x);
  }

 private:
  static constexpr int64_t kRunCells = 4096;

  template <class Step>
  PYG_INLINE static void visit(const Step step, int64_t begin, int64_t end, int64_t columns) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0; column < columns; ++column) step(row, column);
    }
  }

  int threads_;
};

}  // namespace

PYG_EXPORT(list_ends, list_ends<Loops>)
PYG_EXPORT(additive_softmax, additive_softmax<Loops>)
PYG_EXPORT(additive_softmax_backward, additive_softmax_backward<Loops>)
PYG_EXPORT(fold, fold<Loops>)
PYG_EXPORT(fold_backward, fold_backward<Loops>)
PYG_EXPORT(sum_over_heads, sum_over_heads<Loops>)
PYG_EXPORT(semantic_attention, semantic_attention<Loops>)
PYG_EXPORT(semantic_attention_backward, semantic_attention_backward<Loops>)

}  // namespace pyg::typed_attention
