// What a reduction knows about one column of some rows. A new cell stands for no rows, and `merge`
// joins the cells of two sets of rows.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "common/portable.h"

namespace pyg::segment {

template <class C>
struct Sum {
  C value = 0;

  PYG_PORTABLE void merge(const Sum& other) { value += other.value; }
};

// The largest value, and the first row that has it. NaN never wins.
template <class C>
struct Largest {
  static constexpr int32_t kNoRow = INT32_MAX;

  C value = -std::numeric_limits<C>::infinity();
  int32_t row = kNoRow;

  PYG_PORTABLE void merge(const Largest& other) {
    if (other.value > value || (other.value == value && other.row < row)) *this = other;
  }
};

// The sum of exp(x - shift). The shift is the largest x, but never -inf: exp(-inf - shift) is 0.
template <class C>
struct Exponentials {
  C shift = std::numeric_limits<C>::lowest(), sum = 0;

  PYG_PORTABLE void merge(const Exponentials& other) {
    const C top = other.shift > shift ? other.shift : shift;
    sum = sum * std::exp(shift - top) + other.sum * std::exp(other.shift - top);
    shift = top;
  }
};

}  // namespace pyg::segment
