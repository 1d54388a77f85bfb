#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/cpu/offsets.h"

namespace pyg::cpu {

// Some rows of one segment. Cuts depend on the shapes alone, never on the number of threads, so
// that number does not change a result's bits.
struct Piece {
  int64_t segment, first, rows;
};

inline void cut_segment(Offsets ptr, int64_t segment, int64_t piece_rows,
                        std::vector<Piece>& pieces) {
  const int64_t end = ptr[segment + 1];
  for (int64_t first = ptr[segment]; first < end; first += piece_rows) {
    pieces.push_back({segment, first, std::min(piece_rows, end - first)});
  }
}

}  // namespace pyg::cpu
