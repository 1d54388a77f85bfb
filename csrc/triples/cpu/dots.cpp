// out[e] = the sum over k of a[a_ids[e], k] * b[b_ids[e], k] * c[c_ids[e], k]. `c` may be absent.
#include <cstdint>

#include "common/cpu/parallel.h"
#include "common/cpu/scalar.h"
#include "common/options.h"
#include "reduce/cpu/gathered.h"

namespace pyg::cpu {
namespace {

template <class T, bool kHasThird>
PYG_INLINE void dot(const Gathered<T>& a, const Gathered<T>& b, const Gathered<T>& c, int64_t edge,
                    Compute<T>* out) {
  using C = Compute<T>;
  const T *left = a.read(edge), *right = b.read(edge), *third = kHasThird ? c.read(edge) : left;
  const auto term = [&](int64_t j) PYG_INLINE_LAMBDA {
    return (kHasThird ? C(left[j]) * C(third[j]) : C(left[j])) * C(right[j]);
  };
  // Separate sums let the compiler use vectors without changing the order of any addition.
  constexpr int kSums = 16;
  C sums[kSums] = {}, total = 0;
  int64_t j = 0;
  for (; j + kSums <= a.rows.columns; j += kSums) {
#pragma GCC unroll 1
    for (int i = 0; i < kSums; ++i) sums[i] += term(j + i);
  }
  for (; j < a.rows.columns; ++j) total += term(j);
  for (int i = 0; i < 4; ++i) total += (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12]);
  out[edge] = total;
}

void dots(const Options& options, Tensor a, Tensor a_ids, Tensor b, Tensor b_ids, Tensor c,
          Tensor c_ids, Tensor out) {
  const auto cycles = [width = a.size(1)](int64_t) { return width / 2 + 40; };
  with_floating_type(a.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Gathered<T> left(a, a_ids, Tensor()), right(b, b_ids, Tensor());
    const Gathered<T> third = c ? Gathered<T>(c, c_ids, Tensor()) : left;
    Compute<T>* const results = out.data<Compute<T>>();
    with_isa([&](auto isa) {
      using Isa = decltype(isa);
      parallel_for(out.size(0), options.threads, cycles, [&](int64_t edge) {
        c ? Isa::template call<dot<T, true>>(left, right, third, edge, results)
          : Isa::template call<dot<T, false>>(left, right, third, edge, results);
      });
    });
  });
}

}  // namespace

PYG_EXPORT(triple_dots, dots)

}  // namespace pyg::cpu
