// Reads the matrices of several node types as one, without joining them.
#pragma once

#include <algorithm>
#include <vector>

#include "common/cpu/matrix.h"
#include "common/export.h"

namespace pyg::attention {

// Where each row that `index` names starts among the parts, laid end to end.
template <class T>
std::vector<const T*> find_rows(const List<Tensor>& parts, Tensor index) {
  std::vector<int64_t> firsts{0};
  for (Tensor part : parts) firsts.push_back(firsts.back() + part.size(0));
  std::vector<const T*> rows(index.size(0));
  size_t part = 0;  // Neighbouring entries mostly share it.
  for (size_t entry = 0; entry < rows.size(); ++entry) {
    const int64_t row = index.data<int32_t>()[entry];
    if (row < firsts[part] || row >= firsts[part + 1]) {
      check(0 <= row && row < firsts.back(),
            "pyg_lib: a plan is damaged: it names a row beyond the ", firsts.back(),
            " that there are");
      part = std::upper_bound(firsts.begin(), firsts.end(), row) - firsts.begin() - 1;
    }
    rows[entry] = cpu::matrix<T>(parts[part]).at(row - firsts[part], 0);
  }
  return rows;
}

// Such rows, fetched a few entries ahead.
template <class T>
struct GatheredParts {
  const T* const* rows;
  int64_t entries, width;

  PYG_INLINE const T* read(int64_t entry, int64_t left = 0) const {
    constexpr int64_t kLine = 64 / sizeof(T), kMostLines = 8;
    const T* const soon = rows[std::min(entry + 4, entries - 1)];
    for (int64_t j = left; j < std::min(width, left + kMostLines * kLine); j += kLine) {
      __builtin_prefetch(soon + j);
    }
    return rows[entry] + left;
  }
};

}  // namespace pyg::attention
