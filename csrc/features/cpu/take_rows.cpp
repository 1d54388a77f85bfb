// Takes rows from many matrices in one call. Rows are only bytes here.
#include <algorithm>
#include <cstring>
#include <vector>

#include "common/cpu/pages.h"
#include "common/cpu/parallel.h"
#include "common/cpu/pieces.h"
#include "common/export.h"
#include "features/rows.h"

namespace pyg::features {
namespace {

constexpr int64_t kPieceRows = 1024;
constexpr int64_t kRowsAhead = 8;  // Each row misses the cache.

// With `kBytes`, a row is one load. Otherwise it has `bytes`.
template <int kBytes>
void copy_rows(Tensor out, Tensor source, const int64_t* ids, cpu::Piece piece, int64_t bytes) {
  const char* const rows = source.data<char>();
  const int64_t count = source.size(0), stride = source.stride(0) * source.element_size();
  const int64_t end = piece.first + piece.rows, size = kBytes ? kBytes : bytes;
  for (int64_t i = piece.first; i < end; ++i) {
    check(0 <= ids[i] && ids[i] < count, "take_rows: no row ", ids[i], " among ", count);
  }
  for (int64_t i = piece.first; i < end; ++i) {
    __builtin_prefetch(rows + ids[std::min(i + kRowsAhead, end - 1)] * stride);
    std::memcpy(out.data<char>() + i * size, rows + ids[i] * stride, size);
  }
}

void take_rows(int threads, List<Tensor> outs, List<Tensor> sources, List<Tensor> ids) {
  std::vector<cpu::Piece> pieces;
  for (int64_t job = 0; job < int64_t(outs.size()); ++job) {
    const int64_t rows = row_bytes(outs[job]) ? outs[job].size(0) : 0;
    cpu::prefer_huge_pages(outs[job]);
    for (int64_t first = 0; first < rows; first += kPieceRows) {
      pieces.push_back({job, first, std::min(kPieceRows, rows - first)});
    }
  }
  const auto bytes_of = [&](int64_t i) { return row_bytes(outs[pieces[i].segment]); };
  const auto cycles = [&](int64_t i) { return pieces[i].rows * (10 + bytes_of(i) / 4); };
  cpu::parallel_for(pieces.size(), threads, cycles, [&](int64_t i) {
    const int64_t job = pieces[i].segment, bytes = bytes_of(i);
    const auto copy = bytes == 8 ? copy_rows<8> : bytes == 4 ? copy_rows<4> : copy_rows<0>;
    copy(outs[job], sources[job], ids[job].data<int64_t>(), pieces[i], bytes);
  });
}

}  // namespace

PYG_EXPORT(take_rows, take_rows)

}  // namespace pyg::features
