#include "common/cpu/offsets.h"

#include "common/export.h"

namespace pyg::cpu {
namespace {

int64_t first_fall(Tensor offsets) {
  const Offsets ptr(offsets);
  for (int64_t i = 0; i < ptr.segments(); ++i) {
    if (ptr[i + 1] < ptr[i]) return i;
  }
  return -1;
}

}  // namespace

PYG_EXPORT(first_fall, first_fall)

}  // namespace pyg::cpu
