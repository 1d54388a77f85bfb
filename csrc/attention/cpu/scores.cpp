// A score for each edge and head.
#include <algorithm>

#include "attention/attention.h"
#include "attention/cpu/add_up.h"
#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/scalar.h"
#include "common/integer.h"
#include "reduce/cpu/gathered.h"

namespace pyg::attention {
namespace {

using namespace cpu;

constexpr int64_t kRun = 64;  // Of edges.

template <class T>
struct Scores {
  using C = Compute<T>;

  Gathered<T> keys, queries;
  Atts<C> atts;
  C slope;
  Matrix<C> out;

  PYG_INLINE static void write(const Scores self, int64_t run) { self.write_run(run); }

  PYG_INLINE void write_run(int64_t run) const {
    const int64_t width = keys.rows.columns / out.columns;
    for (int64_t edge = run * kRun; edge < std::min((run + 1) * kRun, out.rows); ++edge) {
      const T *const key = keys.read(edge), *const query = queries.rows.at(edge, 0);
      const C* const att = atts.of(queries.row(edge));
      const auto product = [&](int64_t j) PYG_INLINE_LAMBDA { return C(key[j]) * C(query[j]); };
      const auto leaky = [&](int64_t j) PYG_INLINE_LAMBDA {
        const C inner = C(key[j]) + C(query[j]);
        return att[j] * times_slope(inner, inner, slope);
      };
      for (int64_t head = 0, left = 0; head < out.columns; ++head, left += width) {
        *out.at(edge, head) = att ? add_up<16, C>(left, left + width, leaky)
                                  : add_up<16, C>(left, left + width, product);
      }
    }
  }
};

}  // namespace

void edge_scores(const Options& options, Tensor key, Tensor source, Tensor query, Tensor group,
                 Att att, double slope, Tensor out) {
  if (out.size(1) == 0) return;
  prefer_huge_pages(out);
  const auto cycles = [width = key.size(1)](int64_t) { return kRun * (width / 2 + 40); };
  with_floating_type(key.dtype(), [&](auto zero) {
    using S = Scores<decltype(zero)>;
    using C = typename S::C;
    const S scores{
        {key, source, Tensor()}, {query, group, Tensor()}, Atts<C>(att), C(slope), matrix<C>(out)};
    with_isa([&](auto isa) {
      parallel_for(ceil_div(out.size(0), kRun), options.threads, cycles,
                   [&](int64_t run) { decltype(isa)::template call<S::write>(scores, run); });
    });
  });
}

PYG_EXPORT(edge_scores, edge_scores)

}  // namespace pyg::attention
