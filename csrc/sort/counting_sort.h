#pragma once

#include "common/tensor.h"

namespace pyg {

// Lists in `order` the rows of each key, in their own order, and in `ptr` where each key's start.
void counting_sort(Tensor keys, Tensor ptr, Tensor order);

}  // namespace pyg
