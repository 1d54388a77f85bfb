#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/export.h"

namespace pyg::points {
namespace {

// The nodes choose in turn, as `order` lists them. The graph arrives checked.
void greedy_matching(Tensor rowptr, Tensor col, Tensor weight, Tensor order, Tensor out) {
  const int64_t *ptr = rowptr.data<int64_t>(), *targets = col.data<int64_t>();
  const double* weights = weight.data<double>();
  int64_t* const cluster = out.data<int64_t>();
  std::vector<bool> is_taken(out.size(0));

  for (int64_t turn = 0; turn < order.size(0); ++turn) {
    const int64_t node = order.data<int64_t>()[turn];
    if (is_taken[node]) continue;
    is_taken[node] = true;
    int64_t partner = node;
    double heaviest = 0;
    for (int64_t edge = ptr[node]; edge < ptr[node + 1]; ++edge) {
      if (is_taken[targets[edge]] || (weights && !(weights[edge] >= heaviest))) continue;
      partner = targets[edge];
      if (!weights) break;
      heaviest = weights[edge];
    }
    is_taken[partner] = true;
    cluster[node] = cluster[partner] = std::min(node, partner);
  }
}

}  // namespace

PYG_EXPORT(greedy_matching, greedy_matching)

}  // namespace pyg::points
