#include "attention/cuda/numbers.h"

#include "common/cuda/launch.h"
#include "common/cuda/matrix.h"
#include "common/cuda/scalar.cuh"

namespace pyg::attention {
namespace {

constexpr int kThreads = 256;

// Between a contiguous matrix, and rows of another that an index names. Strides are in bytes.
struct Move {
  void* in_order;
  char* scattered;
  int64_t row_stride, vector_stride;
  const int32_t* order;
  unsigned last_row, vectors_in_row;
  uint64_t vectors;
  bool takes;
};

template <class Words>
__global__ void __launch_bounds__(kThreads) move_kernel(const Move move) {
  const uint64_t i = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= move.vectors) return;
  const uint64_t entry = i / move.vectors_in_row, column = i % move.vectors_in_row;
  const unsigned row = min(unsigned(move.order[entry]), move.last_row);
  Words& near = static_cast<Words*>(move.in_order)[i];
  Words& far = *reinterpret_cast<Words*>(move.scattered + row * move.row_stride +
                                         column * move.vector_stride);
  move.takes ? near = far : far = near;
}

void move(Tensor in_order, Tensor scattered, Tensor order, bool takes) {
  const int size = in_order.element_size(), width = checked_size(in_order.size(1));
  if (in_order.size(0) == 0 || width == 0) return;
  const bool is_dense = is_contiguous_along(scattered, 1);
  const int bytes = is_dense ? std::min(describe_matrix(scattered, kNoAxis, 0, 1).vector_bytes,
                                        describe_matrix(in_order, kNoAxis, 0, 1).vector_bytes)
                             : size;
  const unsigned vectors = width * size / bytes;
  const Move move{in_order.data(),
                  scattered.data<char>(),
                  scattered.stride(0) * size,
                  is_dense ? bytes : scattered.stride(1) * size,
                  order.data<int32_t>(),
                  last_row(scattered, order),
                  vectors,
                  uint64_t(in_order.size(0)) * vectors,
                  takes};
  const auto kernel = bytes == 16  ? move_kernel<uint4>
                      : bytes == 8 ? move_kernel<uint2>
                                   : move_kernel<uint32_t>;
  Device(order.device()).launch(kernel, ceil_div(move.vectors, kThreads), kThreads, 0, move);
}

}  // namespace

void take_numbers(const Options&, Tensor numbers, Tensor order, Tensor out) {
  move(out, numbers, order, true);
}

void put_numbers(Tensor numbers, Tensor order, Tensor out) { move(numbers, out, order, false); }

PYG_EXPORT(take_numbers, take_numbers)

}  // namespace pyg::attention
