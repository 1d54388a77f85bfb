// batched_syrk: a block takes whole tiles of the triangles in turn, and sums each to its end.
#pragma once

#include <algorithm>

#include "matmul/cuda/triangle.cuh"

namespace pyg::matmul {

template <class Tiling, Major kMajor>
class SyrkBlock {
  using Element = typename Tiling::Element;
  using Accumulator = typename Tiling::Accumulator;
  using Pipeline = typename Tiling::Pipeline;
  static constexpr int kDepth = Tiling::kDepth;
  using A = Slice<Element, Tiling::kM, kDepth, kMajor>;
  using B = Slice<Element, Tiling::kN, kDepth, kMajor>;

 public:
  struct alignas(16) Note {
    Corner corner;
    int matrix;
    uint16_t depths;
    bool ends_tile, done;
  };

  struct Storage {
    Element a[Tiling::kStages][A::Tile::kSize];
    Element b[Tiling::kStages][B::Tile::kSize];
    Note notes[Tiling::kStages];
    typename Pipeline::Storage pipeline;
  };

  struct Maps {
    typename Pipeline::Map a, b;
  };

  static Maps map(const SyrkProblem& p) {
    const int rows = A::kDepthMajor ? p.width : p.depth;
    const int columns = A::kDepthMajor ? p.depth : p.width;
    return {Pipeline::template map<typename A::Tile>(p.a, p.matrices, rows, columns),
            Pipeline::template map<typename B::Tile>(p.a, p.matrices, rows, columns)};
  }

  __device__ SyrkBlock(const SyrkProblem& problem, unsigned tiles, const Maps& maps)
      : problem_(problem), maps_(maps), tiles_(tiles) {}

  __device__ void run() {
    engine_.clear();
    pipeline_.run(*this, storage_);
  }

  __device__ bool gathers() const { return false; }

  __device__ Note fetch(int stage) {
    if (depth_ == 0) {
      matrix_ = task_ / tiles_;
      if (matrix_ >= problem_.matrices) return {{}, 0, 0, false, true};
      corner_ = Triangle<Tiling>::corner(task_ % tiles_);
      task_ += gridDim.x;
    }
    const int depths = min(problem_.depth - depth_, kDepth);
    if (!corner_.is_on_diagonal()) load<A>(storage_.a[stage], maps_.a, corner_.row, depths);
    load<B>(storage_.b[stage], maps_.b, corner_.column, depths);
    depth_ = depth_ + kDepth < problem_.depth ? depth_ + kDepth : 0;
    return {corner_, matrix_, uint16_t(depths), depth_ == 0, false};
  }

  __device__ void multiply(int stage, const Note& note) {
    const Element* b = storage_.b[stage];
    engine_.multiply(a_slice<Tiling>(note.corner, storage_.a[stage], b), b, note.depths);
  }

  __device__ void store(const Note& note, void* scratch) {
    const Accumulator alpha = problem_.alpha;
    for_each_result<Tiling>([&](int i, int j, int e) { engine_.results[i][j][e] *= alpha; });
    if (problem_.c.data) add_c(note);
    store_symmetric<Tiling>(engine_.results, scratch, problem_.out, note.matrix, problem_.width,
                            note.corner);
    engine_.clear();
  }

 private:
  template <class Operand>
  __device__ void load(Element* slice, const typename Pipeline::Map& map, int extent,
                       int depths) const {
    const auto load = [&](int row, int column, int rows, int columns) {
      pipeline_.template load<typename Operand::Tile>(slice, problem_.a, map, matrix_, row, column,
                                                      rows, columns);
    };
    const int extents = problem_.width - extent;
    A::kDepthMajor ? load(extent, depth_, extents, depths) : load(depth_, extent, depths, extents);
  }

  // Straight into the registers' layout, in pairs where the rows allow it.
  __device__ void add_c(const Note& note) {
    const Accumulator beta = problem_.beta;
    const int row = note.corner.row + Tiling::warp_row() + lane() / 4;
    const int column = note.corner.column + Tiling::warp_column() + lane() % 4 * 2;
    const Element* c = problem_.c.at<Element>(note.matrix, row, column);
    const int rows = problem_.width - row, columns = problem_.width - column;
    const auto add = [&](auto size) {
      constexpr int kSize = decltype(size)::value;
      using Vector = cutlass::AlignedArray<Element, kSize>;
      for_each_result<Tiling>([&](int i, int j, int e) {
        if (e % kSize) return;
        const int down = 16 * i + e / 2 * 8, across = 8 * j + e % 2;
        Vector terms = {};
        if (down < rows && across < columns) {
          terms =
              *reinterpret_cast<const Vector*>(rows_below(c, down, problem_.c.row_stride) + across);
        }
#pragma unroll
        for (int k = 0; k < kSize; ++k) {
          engine_.results[i][j][e + k] += beta * Accumulator(Element(terms[k]));
        }
      });
    };
    problem_.c.vector_bytes > sizeof(Element) ? add(cute::Int<2>{}) : add(cute::Int<1>{});
  }

  const SyrkProblem& problem_;
  const Maps& maps_;
  const unsigned tiles_;  // Of one matrix.
  Storage& storage_ = shared_storage<Storage>();
  Pipeline pipeline_{storage_.pipeline};
  typename Tiling::template Engine<A, B> engine_;

  // Where the loads are, ahead of the arithmetic.
  unsigned task_ = blockIdx.x;
  Corner corner_;
  int matrix_, depth_ = 0;
};

template <class Tiling, Major kMajor, class Block = SyrkBlock<Tiling, kMajor>>
__global__ void __launch_bounds__(Tiling::Pipeline::kThreads, Tiling::kBlocks)
    batched_syrk_kernel(const __grid_constant__ SyrkProblem problem, const int tiles,
                        const __grid_constant__ typename Block::Maps maps) {
  Block(problem, tiles, maps).run();
}

template <class Tiling, Major kMajor>
void launch_syrk_kernel(const SyrkProblem& problem, const Device& device) {
  using Block = SyrkBlock<Tiling, kMajor>;
  constexpr auto kKernel = batched_syrk_kernel<Tiling, kMajor>;
  constexpr int kThreads = Tiling::Pipeline::kThreads;
  constexpr int kSharedBytes = sizeof(typename Block::Storage);
  static_assert(kSharedBytes <= Tiling::Pipeline::kMaxSharedBytes);
  const int tiles = Triangle<Tiling>::count_tiles(problem.width);
  const int tasks = checked_size(int64_t{tiles} * problem.matrices);
  const int blocks = std::min(tasks, device.capacity<kKernel>(kThreads, kSharedBytes));
  device.launch(kKernel, blocks, kThreads, kSharedBytes, problem, tiles, Block::map(problem));
}

template <class Tiling>
int64_t launch_syrk(const SyrkProblem& problem, const Context& context) {
  const auto launch = problem.a_is_transposed ? launch_syrk_kernel<Tiling, Major::kExtent>
                                              : launch_syrk_kernel<Tiling, Major::kDepth>;
  if (context.launches) launch(problem, context.device);
  return 0;
}

}  // namespace pyg::matmul
