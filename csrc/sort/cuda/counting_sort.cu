#include "sort/counting_sort.h"

#include <algorithm>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/workspace.h"
#include "sort/cuda/passes.cuh"

void pyg::counting_sort(Tensor keys, Tensor ptr, Tensor order) {
  using namespace sort;
  Pass pass{};
  pass.rows = keys.size(0);
  pass.num_keys = ptr.size(0) - 1;
  pass.tiles = ceil_div(keys.size(0), kTile);
  pass.keys = keys.data();
  pass.keys_are_int64 = keys.dtype() == DType::kInt64;

  int key_bits = 1;
  while (int64_t{1} << key_bits < pass.num_keys) ++key_bits;
  const int passes = pass.rows > 0 ? ceil_div(key_bits, kMaxDigitBits) : 0;
  const int digit_bits = ceil_div(key_bits, std::max(passes, 1));
  pass.digits = 1 << digit_bits;

  // Several passes hand their entries back and forth between two buffers.
  const int64_t entries = passes > 1 ? int64_t{2} * pass.rows : 0;
  // Counting a few tiles over and over takes less time than two more launches.
  const bool shares_counts = pass.tiles > 4;
  const int64_t counts = shares_counts ? pass.digits * (pass.tiles + int64_t{1}) : 0;
  const Workspace workspace(keys, sizeof(Entry) * entries + sizeof(int32_t) * counts);
  Entry* const buffers = workspace.data<Entry>();
  if (shares_counts) {
    pass.totals = reinterpret_cast<int32_t*>(buffers + entries);
    pass.counts = pass.totals + pass.digits;
  }

  const Device device(keys.device());
  for (int i = 0; i < passes; ++i) {
    pass.shift = i * digit_bits;
    pass.input = pass.output;
    pass.output = passes > 1 ? buffers + i % 2 * int64_t{pass.rows} : nullptr;
    pass.order = i + 1 == passes ? order.data<int32_t>() : nullptr;
    pass.ptr = passes == 1 ? ptr.data<int32_t>() : nullptr;
    if (shares_counts) {
      device.launch(count_digits_kernel, pass.tiles, kThreads, 0, pass);
      device.launch(scan_counts_kernel, pass.digits, kThreads, 0, pass);
    }
    device.launch(place_rows_kernel, pass.tiles, kThreads, 0, pass);
  }
  if (passes != 1) {
    const Entry* sorted = pass.output;
    device.launch(find_starts_kernel, ceil_div(ptr.size(0), kThreads), kThreads, 0, sorted,
                  pass.rows, pass.num_keys, ptr.data<int32_t>());
  }
}

PYG_EXPORT(counting_sort, pyg::counting_sort)
