#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "common/cpu/results.h"
#include "common/export.h"
#include "sampler/cpu/blocks.h"
#include "sampler/cpu/draw.h"
#include "sampler/cpu/picks.h"

namespace pyg::sampler {
namespace {

// `count` distinct edges of each node, or if that is below 1, the share `factor` of them.
cpu::Writer edge_sample(Tensor length, Vector rowptr, int64_t num_edges, Indices nodes,
                        int64_t count, double factor, uint64_t key, int threads) {
  const auto quota = [&](int64_t degree) -> int64_t {
    if (count > 0) return std::min(count, degree);
    const double share = std::ceil(factor * degree);
    return share < degree ? static_cast<int64_t>(share) : degree;
  };

  Buffer<Range> ranges(nodes.size());
  Buffer<int64_t> offsets(nodes.size() + 1, 0);
  for_blocks(nodes.size(), threads, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      ranges[i] = rowptr.edges(nodes[i], num_edges);
      offsets[i + 1] = quota(ranges[i].count);
    }
  });
  add_up_quotas(offsets, rowptr);

  *length.data<int64_t>() = offsets.back();
  return cpu::Writer([ranges = std::move(ranges), offsets = std::move(offsets), key,
                      threads](cpu::Results results) {
    int64_t* const out = results.next();
    for_blocks_filling(offsets.data(), ranges.size(), threads, [&](int64_t first, int64_t last) {
      Drawer drawer;
      for (int64_t i = first; i < last; ++i) {
        drawer.subset(ranges[i], offsets[i + 1] - offsets[i], {key, stream_of(0, i)},
                      out + offsets[i]);
      }
    });
  });
}

}  // namespace

PYG_EXPORT(edge_sample, edge_sample)

}  // namespace pyg::sampler
