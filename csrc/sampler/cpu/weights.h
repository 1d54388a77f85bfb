#pragma once

#include <cfloat>
#include <cstdint>

#include "sampler/cpu/reals.h"

namespace pyg::sampler {

// A weight for each edge, or none at all.
class Weights : public Reals {
 public:
  using Reals::Reals;

  void prefetch(Range range) const {
    if (range.count == 0) return;
    __builtin_prefetch(address(range.start));
    __builtin_prefetch(address(range.start + range.count - 1));
  }

  // Also checks them.
  int64_t count_positive(Range range) const {
    int64_t positive = 0;
    for_each(range, [&](int64_t i, double weight) {
      if (!(weight >= 0 && weight <= DBL_MAX)) {
        refuse("must be finite and not negative, but edge ", range.start + i, " has weight ",
               weight);
      }
      positive += weight > 0;
    });
    return positive;
  }

  void list_positive(Range range, int64_t* edges) const {
    for_each(range, [&](int64_t i, double weight) {
      if (weight > 0) *edges++ = range.start + i;
    });
  }

  void copy(Range range, double* out) const {
    for_each(range, [out](int64_t i, double weight) { out[i] = weight; });
  }

 private:
  template <class Visit>
  void for_each(Range range, Visit visit) const {
    with_reader([&](auto weight) {
      for (int64_t i = 0; i < range.count; ++i) visit(i, weight(range.start + i));
    });
  }
};

}  // namespace pyg::sampler
