#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/cpu/pages.h"
#include "common/export.h"
#include "sampler/cpu/blocks.h"
#include "sampler/cpu/graph.h"
#include "sampler/walk.h"

namespace pyg::sampler {
namespace {

struct WalkGraph : Graph {
  using Graph::Graph;

  static bool try_sort(Indices& row) {
    thread_local std::vector<int64_t> sorted;
    sorted.resize(row.size());
    for (int64_t i = 0; i < row.size(); ++i) sorted[i] = row[i];
    if (!std::is_sorted(sorted.begin(), sorted.end())) std::sort(sorted.begin(), sorted.end());
    row = Indices(sorted.data(), sorted.size());
    return true;
  }
};

// Each read of a walk depends on the one before, so a block of walks advances together.
void random_walk(WalkGraph graph, Vector seeds, Bias bias, uint64_t key, Tensor out, int threads) {
  cpu::prefer_huge_pages(out);
  const int64_t width = out.size(1);
  const auto misses = [&](int64_t first, int64_t last) { return 2 * width * (last - first); };
  for_blocks(seeds.size(), threads, misses, [&](int64_t first, int64_t last) {
    const int64_t walks = last - first;
    int64_t* const block = out.data<int64_t>() + first * width;
    Random random[kBlockItems];
    int64_t edges[kBlockItems];
    for (int64_t i = 0; i < walks; ++i) {
      random[i] = Random(key, first + i);
      block[i * width] = seeds.node_id(first + i, graph.num_targets);
    }

    for (int64_t step = 1; step < width; ++step) {
      for (int64_t i = 0; i < walks; ++i) {
        const int64_t* const next = block + i * width + step;
        edges[i] = bias.choose(graph, step > 1 ? next[-2] : Bias::kNone, next[-1], random[i]);
        if (edges[i] != Bias::kNone) __builtin_prefetch(graph.col.address(edges[i]));
      }
      for (int64_t i = 0; i < walks; ++i) {
        int64_t* const next = block + i * width + step;
        *next = edges[i] == Bias::kNone ? next[-1] : graph.target(edges[i]);
        __builtin_prefetch(graph.rowptr.address(*next));
      }
    }
  });
}

}  // namespace

PYG_EXPORT(random_walk, random_walk)

}  // namespace pyg::sampler
