#pragma once

#include <cstdint>

#include "common/cpu/matrix.h"
#include "common/cpu/pieces.h"

namespace pyg::cpu {

// Rows that an index picks, if there is one, with contiguous columns. With `divisor_ptr`, row r of
// the tensor counts divided by the length of segment r there: the gradient of a mean.
template <class T>
struct Gathered {
  Matrix<T> rows;
  const int32_t* divisor_ptr;

  Gathered(Tensor tensor, Tensor index, Tensor divisors)
      : rows(indexed_matrix<T>(tensor, index)), divisor_ptr(divisors.data<int32_t>()) {}

  PYG_INLINE const T* read(int64_t entry) const {
    prefetch_row(rows, entry + 4);
    return rows.at(entry, 0);
  }

  // Calls `body(entry, row)` for each entry of a piece, with its row from column `left` on.
  template <class Body>
  PYG_INLINE void for_each(const Piece& piece, int64_t left, Body body) const {
    const int64_t end = piece.first + piece.rows;
    if (rows.row_index) {
      for (int64_t entry = piece.first; entry < end; ++entry) body(entry, read(entry) + left);
    } else {
      for (int64_t entry = piece.first; entry < end; ++entry) {
        const T* row = rows.data + entry * rows.row_stride + left;
        asm volatile(""
                     : "+r"(row));  // Or GCC interleaves the rows, and leaves the columns scalar.
        body(entry, row);
      }
    }
  }

  PYG_INLINE int64_t row(int64_t entry) const {
    return rows.row_index ? rows.row_index[entry] : entry;
  }

  PYG_INLINE int64_t divisor(int64_t entry) const {
    if (!divisor_ptr) return 1;
    const int32_t* bounds = divisor_ptr + row(entry);
    return int64_t{bounds[1]} - bounds[0];
  }
};

}  // namespace pyg::cpu
