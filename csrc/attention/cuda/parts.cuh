// Reads the matrices of several node types as one, without joining them.
#pragma once

#include "common/export.h"
#include "reduce/cuda/gathered.cuh"

namespace pyg::attention {

// Entry e stands for row `index[e]` of the parts, laid end to end.
class GatheredParts {
 public:
  static constexpr int kMost = 32;

  int vector_bytes = 16;

  GatheredParts(const List<Tensor>& parts, Tensor index) : index_(index.data<int32_t>()) {
    check(parts.size() <= kMost, "pyg_lib: a kernel got more than ", kMost, " parts");
    unsigned rows = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Matrix matrix = reduction::describe_rows(parts[i]);
      const unsigned row_bytes = matrix.row_stride * parts[i].element_size();
      parts_[i].origin = reinterpret_cast<uintptr_t>(matrix.data) - uint64_t{rows} * row_bytes;
      parts_[i].row_bytes = row_bytes;
      parts_[i].end = rows += parts[i].size(0);
      vector_bytes = std::min(vector_bytes, matrix.vector_bytes);
    }
    check(rows > 0 || index.size(0) == 0,
          "pyg_lib: a plan is damaged: it names rows of a matrix that has none");
    last_row_ = rows - 1;
  }

  __device__ unsigned row(unsigned entry) const {
    return min(unsigned(__ldg(index_ + entry)), last_row_);
  }

  template <class V>
  __device__ const Packed<V>* at(unsigned row, int column) const {
    int i = 0;
    while (row >= parts_[i].end) ++i;
    const uintptr_t start = parts_[i].origin + uint64_t{row} * parts_[i].row_bytes;
    const auto* const from = reinterpret_cast<const typename V::Element*>(start) + column;
    __builtin_assume(__isGlobal(from));
    return reinterpret_cast<const Packed<V>*>(from);
  }

 private:
  struct Part {
    uintptr_t origin;  // Where row 0 would lie.
    unsigned row_bytes, end;
  };

  Part parts_[kMost];
  const int32_t* index_;
  unsigned last_row_;
};

}  // namespace pyg::attention
