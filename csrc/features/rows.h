#pragma once

#include <cstdint>

#include "common/tensor.h"

namespace pyg::features {

// Of all that follows the first axis.
inline int64_t row_bytes(Tensor tensor) {
  int64_t bytes = tensor.element_size();
  for (int axis = 1; axis < tensor.rank(); ++axis) bytes *= tensor.size(axis);
  return bytes;
}

}  // namespace pyg::features
