// Blocks that are too small for tensor cores. A lane has one column of the wide side, and keeps its
// block's column of weights, or of their gradient, in registers while it walks a type's rows. The
// lanes of a block read the same inputs, which L1 hands to all at once.
#include "blocks/products.h"
#include "blocks/view.h"
#include "reduce/cells.h"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/reduce.cuh"

namespace pyg::blocks {
namespace {

using namespace reduction;

constexpr int kMostDepth = 16;

// A tensor of shape [types, blocks, depth, width], with any strides.
template <class T>
struct Blocks {
  T* data;
  int64_t type_stride, block_stride, row_stride, column_stride;
  int depth, width;

  explicit Blocks(Tensor tensor)
      : data(tensor.data<T>()),
        type_stride(tensor.stride(0)),
        block_stride(tensor.stride(1)),
        row_stride(tensor.stride(2)),
        column_stride(tensor.stride(3)),
        depth(tensor.size(2)),
        width(tensor.size(3)) {}

  __device__ int first_input(int column) const { return column / width * depth; }

  __device__ int64_t offset(int row, int column) const {
    return row * row_stride + column * column_stride;
  }

  __device__ T* top_of(unsigned type, int column) const {
    return data + type * type_stride + column / width * block_stride +
           column % width * column_stride;
  }
};

// One block's part of a row, padded with zeros.
template <class V, int kDepth>
class Inputs {
 public:
  // So many rows are loaded before any is waited for.
  static constexpr int kBatch = 128 / (kDepth / V::kSize * std::max<int>(sizeof(V), 4));
  // Widening an input costs as much as multiplying it, so two neighbouring columns share that.
  using Columns = Vector<typename V::Element, sizeof(V) == 8 && V::kSize == 4 ? 2 : 1>;

  __device__ void load(const Gathered& x, unsigned row, int first, int depth) {
    const Packed<V>* from = x.at<V>(row, first);
#pragma unroll
    for (int i = 0; i < kDepth / V::kSize; ++i) {
      vectors_[i] = i * V::kSize < depth ? from[i] : Packed<V>{};
    }
  }

  __device__ auto operator[](int i) const {
    return Compute<typename V::Element>(unpack<V>(vectors_[i / V::kSize])[i % V::kSize]);
  }

 private:
  Packed<V> vectors_[kDepth / V::kSize];
};

// A batch past the end repeats the last entry, so that no load waits behind a branch.
__device__ unsigned entry_of(const Piece& piece, unsigned first, int k) {
  return min(first + k * piece.stride, piece.end - 1);
}

// A row gives a warp only a cache line or so, which is too little to keep the memory busy.
constexpr int kRowsAhead = 12;

template <class V, int kDepth, class T = typename V::Element>
__global__ void __launch_bounds__(kThreads)
    matmul_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Gathered x,
                  const __grid_constant__ Blocks<T> weight, const __grid_constant__ Matrix out) {
  using C = Compute<T>;
  using Row = Inputs<V, kDepth>;
  using Columns = typename Row::Columns;
  const Chunk chunk(plan);
  if (!chunk.exists()) return;
  const int input = weight.first_input(chunk.column);
  chunk.for_each_piece([&](const Piece& piece, Cut, Groups) {
    if (piece.begin >= piece.end) return;
    const T* top = weight.top_of(piece.segment, chunk.column);
    C weights[kDepth][Columns::kSize] = {};
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
#pragma unroll
      for (int j = 0; j < Columns::kSize; ++j) {
        if (i < weight.depth) weights[i][j] = C(top[weight.offset(i, j)]);
      }
    }
    for (unsigned first = piece.begin; first < piece.end; first += Row::kBatch * piece.stride) {
      Row rows[Row::kBatch];
#pragma unroll
      for (int k = 0; k < Row::kBatch; ++k) {
        rows[k].load(x, x.row(entry_of(piece, first, k)), input, weight.depth);
        if (!x.index) prefetch(x.at<V>(entry_of(piece, first, k + kRowsAhead), input));
      }
#pragma unroll
      for (int k = 0; k < Row::kBatch; ++k) {
        store<Columns>(out, entry_of(piece, first, k), chunk.column, [&](int j) {
          C sum = 0;
#pragma unroll
          for (int i = 0; i < kDepth; ++i) sum += rows[k][i] * weights[i][j];
          return sum;
        });
      }
    }
  });
}

// To the segment kernels, each column of `b` is `kDepth` columns.
template <class V, int kDepth>
struct OuterOp {
  using T = typename V::Element;
  using C = Compute<T>;
  using Row = Inputs<V, kDepth>;
  using Columns = typename Row::Columns;
  using Cells = Vector<Sum<C>, kDepth * Columns::kSize>;
  static constexpr int kBlocks = sizeof(C) == 8 ? 3 : Cells::kSize > 16 ? 4 : 5;
  static constexpr bool kWritesRows = false;

  Gathered a, b;
  Blocks<T> out;

  __device__ Cells reduce(const Piece& piece, int first_cell) const {
    const int column = first_cell / kDepth, input = out.first_input(column);
    Cells cells{};
    for (unsigned first = piece.begin; first < piece.end; first += Row::kBatch * piece.stride) {
      Row rows[Row::kBatch];
      Packed<Columns> factors[Row::kBatch];
#pragma unroll
      for (int k = 0; k < Row::kBatch; ++k) {
        const unsigned entry = entry_of(piece, first, k);
        rows[k].load(a, entry, input, out.depth);
        factors[k] = *b.at<Columns>(b.row(entry), column);
        prefetch(a.at<V>(entry_of(piece, first, k + kRowsAhead), input));
      }
#pragma unroll
      for (int k = 0; k < Row::kBatch; ++k) {
        const bool exists = first + k * piece.stride < piece.end;
        const Columns columns = unpack<Columns>(factors[k]);
#pragma unroll
        for (int i = 0; i < Cells::kSize; ++i) {
          const C sum = cells[i].value + rows[k][i % kDepth] * C(columns[i / kDepth]);
          cells[i].value = exists ? sum : cells[i].value;
        }
      }
    }
    return cells;
  }

  __device__ void finish(const Piece& piece, int first_cell, const Cells& cells) const {
    T* const top = out.top_of(piece.segment, first_cell / kDepth);
#pragma unroll
    for (int i = 0; i < Cells::kSize; ++i) {
      if (i % kDepth < out.depth) top[out.offset(i % kDepth, i / kDepth)] = T(cells[i].value);
    }
  }
};

// Calls `function` with the vector in which the blocks of `x` are read, and their padded depth.
// `y` is the matrix with `width` columns for each block.
template <class Function>
void with_inputs(Tensor x, int64_t depth, Tensor y, int64_t width, Function function) {
  const bool has_pairs =
      x.element_size() > 2 || (width % 2 == 0 && describe_rows(y).vector_bytes >= 4);
  const bool has_quads = has_pairs && depth % 4 == 0 &&
                         describe_rows(x).vector_bytes >= std::min(4 * x.element_size(), 16);
  const auto with_depth = [&](auto vector) {
    if (depth <= kMostDepth / 2)
      return function(vector, std::integral_constant<int, kMostDepth / 2>());
    function(vector, std::integral_constant<int, kMostDepth>());
  };
  with_vector_type(x.dtype(), x.element_size(), [&](auto vector) {
    using T = typename decltype(vector)::Element;
    has_quads ? with_depth(Vector<T, 4>{}) : with_depth(Vector<T, 1>{});
  });
}

}  // namespace
}  // namespace pyg::blocks

bool pyg::small_block_matmul(const Options&, Tensor x, Tensor ptr, Tensor weight, Tensor out,
                             Tensor x_index) {
  using namespace blocks;
  if (weight.size(2) > kMostDepth) return false;
  with_inputs(x, weight.size(2), out, weight.size(3), [&](auto vector, auto depth) {
    using V = decltype(vector);
    Plan(ptr, out.size(0), out.size(1), Inputs<V, decltype(depth)::value>::Columns::kSize)
        .launch(Device(out.device()), matmul_kernel<V, decltype(depth)::value>,
                Gathered::of(x, x_index, Tensor()), Blocks<typename V::Element>(weight),
                describe_rows(out));
  });
  return true;
}

bool pyg::small_block_outer(const Options&, Tensor a, Tensor ptr, Tensor b, Tensor out,
                            Tensor b_index) {
  using namespace blocks;
  if (out.size(2) > kMostDepth) return false;
  with_inputs(a, out.size(2), b, out.size(3), [&](auto vector, auto depth) {
    using Op = OuterOp<decltype(vector), decltype(depth)::value>;
    const Op op{Gathered::of(a, Tensor(), Tensor()), Gathered::of(b, b_index, Tensor()),
                Blocks<typename Op::T>(out)};
    // Of the result, the segment kernels read only the shape.
    reduce_segments(op, ptr, Label(), {Tensor(), a}, View(out).narrow(1, 0, b.size(1) * depth));
  });
  return true;
}
