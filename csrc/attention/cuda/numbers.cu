#include "attention/cuda/numbers.h"

#include "common/cuda/launch.h"
#include "common/cuda/matrix.h"
#include "common/cuda/scalar.cuh"

namespace pyg::attention {
namespace {

constexpr int kThreads = 256;

// Rows with any strides, which an index may pick.
template <class C>
struct Side {
  C* data;
  int64_t row_stride, column_stride;
  const int32_t* order;
  unsigned last;

  Side(Tensor matrix, Tensor index)
      : data(matrix.data<C>()),
        row_stride(matrix.stride(0)),
        column_stride(matrix.stride(1)),
        order(index.data<int32_t>()),
        last(last_row(matrix, index)) {}

  __device__ C* at(uint64_t entry, uint64_t column) const {
    const int64_t row = order ? min(unsigned(order[entry]), last) : entry;
    return data + row * row_stride + column * column_stride;
  }
};

// A thread fills one vector of `to`.
template <class V, class C = typename V::Element>
__global__ void __launch_bounds__(kThreads)
    move_kernel(const Side<C> from, const Side<C> to, const int64_t entries, const int vectors) {
  const uint64_t i = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  const uint64_t entry = i / vectors, column = i % vectors * V::kSize;
  if (entry >= entries) return;
  const C* const source = from.at(entry, column);
  V vector;
  if (from.column_stride == 1 && reinterpret_cast<uintptr_t>(source) % sizeof(V) == 0) {
    vector = *reinterpret_cast<const V*>(source);
  } else {
#pragma unroll
    for (int j = 0; j < V::kSize; ++j) vector[j] = source[j * from.column_stride];
  }
  *reinterpret_cast<V*>(to.at(entry, column)) = vector;
}

// One of the two orders is absent.
void move(Tensor from, Tensor from_order, Tensor to, Tensor to_order) {
  const int64_t entries = (from_order ? from_order : to_order).size(0);
  with_vector_type(to.dtype(), describe_matrix(to, kNoAxis, 0, 1).vector_bytes, [&](auto vector) {
    using V = decltype(vector);
    using C = typename V::Element;
    if constexpr (std::is_floating_point_v<C>) {
      const int vectors = checked_size(to.size(1)) / V::kSize;
      Device(to.device())
          .launch(move_kernel<V>, ceil_div(entries * vectors, kThreads), kThreads, 0,
                  Side<C>(from, from_order), Side<C>(to, to_order), entries, vectors);
    }
  });
}

}  // namespace

void take_numbers(const Options&, Tensor numbers, Tensor order, Tensor out) {
  move(numbers, order, out, Tensor());
}

void put_numbers(Tensor numbers, Tensor order, Tensor out) { move(numbers, Tensor(), out, order); }

PYG_EXPORT(take_numbers, take_numbers)

}  // namespace pyg::attention
