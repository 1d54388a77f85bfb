// What a reduction knows about one column of some rows. A new cell stands for no rows, and `merge`
// joins the cells of two sets of rows.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "common/portable.h"

namespace pyg::reduction {

template <class C>
struct Sum {
  C value = 0;

  PYG_PORTABLE void merge(const Sum& other) { value += other.value; }
};

// Each factor adds its rounding to the result's, so they are multiplied in double.
struct Product {
  double value = 1;

  PYG_PORTABLE void merge(const Product& other) { value *= other.value; }
};

// The largest value, and the first row that has it. As in torch, NaN is larger than all else.
template <class C>
struct Largest {
  static constexpr int32_t kNoRow = INT32_MAX;

  C value = -std::numeric_limits<C>::infinity();
  int32_t row = kNoRow;

  // Without branches, so that loops over it vectorise.
  PYG_PORTABLE bool beats(const Largest& other) const {
    return reaches(other) & (!other.reaches(*this) | (row < other.row));
  }

  PYG_PORTABLE bool reaches(const Largest& other) const {
    return (value >= other.value) | (value != value);
  }

  PYG_PORTABLE void merge(const Largest& other) {
    if (other.beats(*this)) *this = other;
  }
};

// The largest value, and how many rows have it.
template <class C>
struct Tied {
  C value = -std::numeric_limits<C>::infinity(), count = 0;

  PYG_PORTABLE void merge(const Tied& other) {
    const bool stays = (value >= other.value) | (value != value);
    const bool enters = !stays | (value == other.value);
    count = (stays ? count : 0) + (enters ? other.count : 0);
    value = stays ? value : other.value;
  }

  PYG_PORTABLE C result(C sign) const { return count > 0 ? sign * value : 0; }

  // How many share the gradient in torch's `scatter_reduce`. It compares each with the result, so
  // it counts no NaN, but does count the zero that the result started from.
  PYG_PORTABLE C sharers() const { return value != value ? 0 : count + (result(1) == 0); }
};

// The sum of exp(x - shift). The shift is the largest x, but never -inf: exp(-inf - shift) is 0.
// So the sum is at least 1, or NaN, or 0 if every x is -inf.
template <class C>
struct Exponentials {
  C shift = std::numeric_limits<C>::lowest(), sum = 0;

  PYG_PORTABLE void merge(const Exponentials& other) {
    const C top = other.shift > shift ? other.shift : shift;
    sum = sum * std::exp(shift - top) + other.sum * std::exp(other.shift - top);
    shift = top;
  }
};

}  // namespace pyg::reduction
