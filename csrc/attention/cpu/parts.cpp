// out[e] = the row that entry e names in a matrix that comes in parts.
#include "attention/cpu/parts.h"

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/scalar.h"
#include "common/integer.h"
#include "common/options.h"

namespace pyg::attention {
namespace {

using namespace cpu;

void take_from_parts(const Options& options, List<Tensor> parts, Tensor index, Tensor out) {
  constexpr int64_t kRun = 256;
  const int64_t entries = out.size(0), width = out.size(1);
  prefer_huge_pages(out);
  with_floating_type(out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const std::vector<const T*> rows = find_rows<T>(parts, index);
    const auto cycles = [&](int64_t) { return kRun * (width / 4 + 10); };
    parallel_for(ceil_div(entries, kRun), options.threads, cycles, [&](int64_t run) {
      for (int64_t entry = run * kRun; entry < std::min((run + 1) * kRun, entries); ++entry) {
        std::copy_n(rows[entry], width, out.data<T>() + entry * width);
      }
    });
  });
}

}  // namespace

PYG_EXPORT(take_from_parts, take_from_parts)

}  // namespace pyg::attention
