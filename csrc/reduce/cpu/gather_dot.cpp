// out[e] = a[a_index[e]] · b[b_index[e]]: the gradient of the weights of gather_sum.
#include <cstdint>
#include <numeric>

#include "common/cpu/parallel.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "reduce/cpu/gathered.h"
#include "reduce/gathers.h"

namespace pyg::cpu {
namespace {

template <class T>
PYG_INLINE void dot(const Gathered<T>& a, const Gathered<T>& b, int64_t entry, T* out) {
  using C = Compute<T>;
  // Separate sums let the compiler use vectors without changing the order of any addition.
  constexpr int kSums = 16;
  const T *left = a.read(entry), *right = b.read(entry);
  C sums[kSums] = {};
  int64_t j = 0;
  for (; j + kSums <= a.rows.columns; j += kSums) {
    for (int i = 0; i < kSums; ++i) sums[i] += C(left[j + i]) * C(right[j + i]);
  }
  C total = std::accumulate(sums, sums + kSums, C(0));
  for (; j < a.rows.columns; ++j) total += C(left[j]) * C(right[j]);
  out[entry] = T(total / b.divisor(entry));
}

void gather_dot(Tensor a, Tensor a_index, Tensor b, Tensor b_index, Tensor divisor_ptr, Tensor out,
                int threads) {
  const auto cycles = [width = a.size(1)](int64_t) { return width / 2 + 40; };
  with_floating_type(a.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Gathered<T> left(a, a_index, Tensor()), right(b, b_index, divisor_ptr);
    with_isa([&](auto isa) {
      parallel_for(out.size(0), threads, cycles, [&](int64_t entry) {
        decltype(isa)::template call<dot<T>>(left, right, entry, out.data<T>());
      });
    });
  });
}

}  // namespace

PYG_EXPORT(gather_dot, gather_dot)

}  // namespace pyg::cpu

void pyg::gather_dot(const Options& options, Tensor a, Tensor a_index, Tensor b, Tensor b_index,
                     Tensor divisor_ptr, Tensor out) {
  cpu::gather_dot(a, a_index, b, b_index, divisor_ptr, out, options.threads);
}
