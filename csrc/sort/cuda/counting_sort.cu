#include "sort/counting_sort.h"

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/workspace.h"
#include "sort/cuda/passes.cuh"

namespace pyg::sort {
namespace {

// Ours scatters single entries, and CUB whole runs. With several passes that repays its launches
// from about here on.
constexpr int kFewestRowsForCub = 1 << 18;

void find_starts(const Device& device, const Pass& pass, const uint32_t* sorted, int stride,
                 Tensor ptr) {
  device.launch(find_starts_kernel, ceil_div(ptr.size(0), kThreads), kThreads, 0, sorted, stride,
                pass.rows, pass.num_keys, ptr.data<int32_t>());
}

void sort_by_counting(Pass pass, int key_bits, Tensor ptr, Tensor order) {
  const int passes = pass.rows > 0 ? ceil_div(key_bits, kMaxDigitBits) : 0;
  const int digit_bits = ceil_div(key_bits, std::max(passes, 1));
  pass.digits = 1 << digit_bits;

  // Several passes hand their entries back and forth between two buffers.
  const int64_t entries = passes > 1 ? int64_t{2} * pass.rows : 0;
  // Counting a few tiles over and over takes less time than two more launches.
  const bool shares_counts = pass.tiles > 4;
  const int64_t counts = shares_counts ? pass.digits * (pass.tiles + int64_t{1}) : 0;
  const Workspace workspace(ptr, sizeof(Entry) * entries + sizeof(int32_t) * counts);
  Entry* const buffers = workspace.data<Entry>();
  if (shares_counts) {
    pass.totals = reinterpret_cast<int32_t*>(buffers + entries);
    pass.counts = pass.totals + pass.digits;
  }

  const Device device(ptr.device());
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
  if (passes != 1) find_starts(device, pass, reinterpret_cast<uint32_t*>(pass.output), 2, ptr);
}

__global__ void __launch_bounds__(kThreads)
    number_rows_kernel(const Pass pass, uint32_t* keys, int32_t* rows) {
  const unsigned row = blockIdx.x * kThreads + threadIdx.x;
  if (row >= pass.rows) return;
  const int64_t key = pass.key(row);
  if (!pass.is_valid(key)) pass.refuse(row);
  keys[row] = key;
  rows[row] = row;
}

void sort_with_cub(const Pass& pass, int key_bits, Tensor ptr, Tensor order) {
  const Workspace keys = Workspace::ints(ptr, pass.rows), rows = Workspace::ints(ptr, pass.rows),
                  sorted = Workspace::ints(ptr, pass.rows);
  const Device device(ptr.device());
  device.launch(number_rows_kernel, ceil_div(order.size(0), kThreads), kThreads, 0, pass,
                keys.data<uint32_t>(), rows.data<int32_t>());
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check_cuda(cub::DeviceRadixSort::SortPairs(
        scratch, bytes, keys.data<uint32_t>(), sorted.data<uint32_t>(), rows.data<int32_t>(),
        order.data<int32_t>(), pass.rows, 0, key_bits, device.stream()));
  };
  sort(nullptr);
  sort(Workspace(ptr, bytes).data());
  find_starts(device, pass, sorted.data<uint32_t>(), 1, ptr);
}

}  // namespace
}  // namespace pyg::sort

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
  if (key_bits > kMaxDigitBits && pass.rows >= kFewestRowsForCub) {
    sort_with_cub(pass, key_bits, ptr, order);
  } else {
    sort_by_counting(pass, key_bits, ptr, order);
  }
}

PYG_EXPORT(counting_sort, pyg::counting_sort)
