// Brings the numbers of edges into another order.
//
// Beside a stream of gathered rows, each scattered access to them would miss L2, and a write would
// even fetch its sector first. On their own they stay there. So a walk gets them in its own order.
#pragma once

#include <optional>

#include "attention/attention.h"
#include "common/workspace.h"

namespace pyg::attention {

// out[i] = numbers[order[i]]. Here and below, `out` is contiguous and `numbers` has any strides.
void take_numbers(const Options& options, Tensor numbers, Tensor order, Tensor out);

// out[order[i]] = numbers[i].
void put_numbers(Tensor numbers, Tensor order, Tensor out);

// A row for each entry of a walk.
class InWalkOrder {
 public:
  InWalkOrder(const Options& options, Tensor numbers, const Walk& walk) : numbers_(numbers) {
    if (!walk.edge) return;
    numbers_ = copy_.emplace(numbers, numbers.size(0), numbers.size(1));
    take_numbers(options, numbers, walk.edge, numbers_);
  }

  operator Tensor() const { return numbers_; }

 private:
  Tensor numbers_;
  std::optional<Workspace> copy_;
};

}  // namespace pyg::attention
