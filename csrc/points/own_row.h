#pragma once

#include "common/portable.h"

namespace pyg::points {

// What query i makes of point i: `OwnRow` in reference/points.py.
enum class OwnRow { kOrdinary, kFirstIfEqual, kSkipped };

// Whether a query and its own row agree on one axis. A radius holds no point that is not finite.
template <class T>
PYG_PORTABLE bool agree(T query, T point, bool has_radius) {
  return has_radius ? query - point == 0 : query == point || (query != query && point != point);
}

}  // namespace pyg::points
