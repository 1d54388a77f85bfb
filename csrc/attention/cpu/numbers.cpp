// Brings the numbers of edges into another order.
#include "attention/attention.h"
#include "common/cpu/matrix.h"
#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/integer.h"

namespace pyg::attention {
namespace {

using namespace cpu;

template <class C>
void copy(Matrix<C> from, Matrix<C> to, int threads) {
  constexpr int64_t kRun = 1024;
  const auto cycles = [&](int64_t) { return kRun * (to.columns + 10); };
  parallel_for(ceil_div(to.rows, kRun), threads, cycles, [&](int64_t run) {
    for (int64_t row = run * kRun; row < std::min((run + 1) * kRun, to.rows); ++row) {
      for (int64_t j = 0; j < to.columns; ++j) *to.at(row, j) = *from.at(row, j);
    }
  });
}

void take_numbers(const Options& options, Tensor numbers, Tensor order, Tensor out) {
  prefer_huge_pages(out);
  if (out.dtype() == DType::kFloat64) {
    copy(indexed_matrix<double>(numbers, order), matrix<double>(out), options.threads);
  } else {
    copy(indexed_matrix<float>(numbers, order), matrix<float>(out), options.threads);
  }
}

}  // namespace

PYG_EXPORT(take_numbers, take_numbers)

}  // namespace pyg::attention
