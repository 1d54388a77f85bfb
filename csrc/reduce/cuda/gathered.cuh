#pragma once

#include <cstdint>

#include "common/cuda/matrix.h"
#include "reduce/cuda/cache.cuh"

namespace pyg::reduction {

inline Matrix describe_rows(Tensor matrix) { return describe_matrix(matrix, kNoAxis, 0, 1); }

// Entry e stands for row `index[e]` of a matrix, or with no index for row e.
struct Gathered {
  Matrix matrix;
  const int32_t* index;
  unsigned last_row;
  // If not null, row r counts divided by the length of segment r here: the gradient of a mean.
  const int32_t* divisor_ptr;

  static Gathered of(Tensor matrix, Tensor index, Tensor divisor_ptr) {
    return {describe_rows(matrix), index.data<int32_t>(), pyg::last_row(matrix, index),
            divisor_ptr.data<int32_t>()};
  }

  __device__ unsigned row(unsigned entry) const {
    return index ? min(unsigned(__ldg(index + entry)), last_row) : entry;
  }

  __device__ int divisor(unsigned row) const {
    return __ldg(divisor_ptr + row + 1) - __ldg(divisor_ptr + row);
  }

  template <class V>
  __device__ const Packed<V>* at(unsigned row, int column) const {
    return reinterpret_cast<const Packed<V>*>(matrix.at<typename V::Element>(0, row, column));
  }
};

}  // namespace pyg::reduction
