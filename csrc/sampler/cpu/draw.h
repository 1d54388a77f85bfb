// Drawing k of one node's edges. Distinct edges come in stored order.
#pragma once

#include <cstdint>
#include <vector>

#include "common/random.h"
#include "sampler/indices.h"

namespace pyg::sampler {

// Keeps its scratch memory from one node to the next.
class Drawer {
 public:
  // A uniform k-subset, at a cost that ignores the length of the range.
  void subset(Range range, int64_t k, Random& random, int64_t* out);

  // Room for the weights of `count` edges, which the next `weighted` draws by.
  double* weights(int64_t count);

  // Successive draws in proportion to weight. Enough of the weights must be positive.
  void weighted(Range range, int64_t k, bool replace, Random& random, int64_t* out);

 private:
  void subset_by_marking(Range range, int64_t k, Random& random, int64_t* out);

  std::vector<uint64_t> marks_;
  std::vector<double> tree_;
};

}  // namespace pyg::sampler
