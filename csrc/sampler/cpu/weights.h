#pragma once

#include <cfloat>
#include <cstdint>

#include "common/cpu/scalar.h"
#include "sampler/cpu/graph.h"

namespace pyg::sampler {

// A weight for each edge, of any floating dtype and stride, or none at all.
class Weights : public Named {
 public:
  explicit Weights(ArgumentReader& reader) : Named(reader), tensor_(reader.read<Tensor>()) {}

  explicit operator bool() const { return static_cast<bool>(tensor_); }

  void prefetch(Range range) const {
    if (range.count == 0) return;
    const int64_t step = tensor_.stride(0) * tensor_.element_size();
    __builtin_prefetch(tensor_.data<char>() + range.start * step);
    __builtin_prefetch(tensor_.data<char>() + (range.start + range.count - 1) * step);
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

  void copy(Range range, double* out) const {
    for_each(range, [out](int64_t i, double weight) { out[i] = weight; });
  }

 private:
  template <class Visit>
  void for_each(Range range, Visit visit) const {
    cpu::with_floating_type(tensor_.dtype(), [&](auto zero) {
      const int64_t stride = tensor_.stride(0);
      const auto* weights = tensor_.data<decltype(zero)>() + range.start * stride;
      for (int64_t i = 0; i < range.count; ++i) visit(i, weights[i * stride]);
    });
  }

  Tensor tensor_;
};

}  // namespace pyg::sampler
