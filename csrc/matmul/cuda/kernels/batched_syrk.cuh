// batched_syrk: a block takes whole tiles of the triangles in turn, and sums each to its end.
// The tile of c follows its slices through the pipeline, one panel of columns at a time.
#pragma once

#include <algorithm>

#include "matmul/cuda/epilogue/infinities.cuh"
#include "matmul/cuda/epilogue/triangle.cuh"

namespace pyg::matmul {

template <class Tiling, Major kMajor>
class SyrkBlock {
  using Element = typename Tiling::Element;
  using Accumulator = typename Tiling::Accumulator;
  using Pipeline = typename Tiling::Pipeline;
  static constexpr int kDepth = Tiling::kDepth;
  using A = Slice<Element, Tiling::kM, kDepth, kMajor>;
  using B = Slice<Element, Tiling::kN, kDepth, kMajor>;
  using Panel = SwizzledTile<Element, Tiling::kM, kDepth, 16 / sizeof(Element)>;
  static constexpr int kPanels = Tiling::kN / kDepth;

 public:
  struct alignas(16) Note {
    Corner corner;
    int matrix;
    uint8_t depths;
    int8_t panel;  // Negative for a slice.
    bool ends_tile, done;
  };

  struct Storage {
    Element a[Tiling::kStages][A::Tile::kSize];
    Element b[Tiling::kStages][B::Tile::kSize];
    Note notes[Tiling::kStages];
    typename Pipeline::Storage pipeline;
  };

  struct Maps {
    typename Pipeline::Map a, b, c;
  };

  static Maps map(const SyrkProblem& p) {
    const int rows = A::kDepthMajor ? p.width : p.depth;
    const int columns = A::kDepthMajor ? p.depth : p.width;
    return {Pipeline::template map<typename A::Tile>(p.a, p.matrices, rows, columns),
            Pipeline::template map<typename B::Tile>(p.a, p.matrices, rows, columns),
            p.c.data ? Pipeline::template map<Panel>(p.c, p.matrices, p.width, p.width)
                     : typename Pipeline::Map{}};
  }

  __device__ SyrkBlock(const SyrkProblem& problem, unsigned tiles, const Maps& maps)
      : problem_(problem), maps_(maps), tiles_(tiles) {}

  __device__ void run() { pipeline_.run(*this, storage_); }

  __device__ void start() { engine_.clear(); }

  __device__ bool gathers() const { return false; }

  __device__ Note fetch(int stage) {
    if (step_ == 0) {
      matrix_ = task_ / tiles_;
      if (matrix_ >= problem_.matrices) return {{}, 0, 0, 0, false, true};
      corner_ = Triangle<Tiling>::corner(task_ % tiles_);
      task_ += gridDim.x;
    }
    const int panel = step_ - max(ceil_div(problem_.depth, kDepth), 1);
    const int depth = step_ * kDepth, depths = min(problem_.depth - depth, kDepth);
    if (panel >= 0) {
      const int column = corner_.column + panel * kDepth;
      pipeline_.template load<Panel>(storage_.a[stage], problem_.c, maps_.c, matrix_, corner_.row,
                                     column, problem_.width - corner_.row, problem_.width - column);
    } else {
      if (!corner_.is_on_diagonal())
        load<A>(storage_.a[stage], maps_.a, corner_.row, depth, depths);
      load<B>(storage_.b[stage], maps_.b, corner_.column, depth, depths);
    }
    step_ = panel + 1 < (problem_.c.data ? kPanels : 0) ? step_ + 1 : 0;
    return {corner_, matrix_, uint8_t(depths), int8_t(max(panel, -1)), step_ == 0, false};
  }

  __device__ void multiply(int stage, const Note& note) {
    const Element *a = storage_.a[stage], *b = storage_.b[stage];
    if (note.panel >= 0) return add_panel(a, note.panel);
    engine_.multiply(a_slice<Tiling>(note.corner, a, b), b, note.depths);
  }

  __device__ void store(const Note& note, void* scratch) {
    const Accumulator scale = problem_.c.data ? 1 : problem_.alpha, shift = problem_.shift;
    const int diagonal = note.corner.row + my_row() - note.corner.column - my_column();
    for_each_result<Tiling>([&](int i, int j, int e) {
      const bool is_diagonal = 8 * j + e % 2 - 16 * i - e / 2 * 8 == diagonal;
      engine_.results[i][j][e] = scale * engine_.results[i][j][e] + (is_diagonal ? shift : 0);
    });
    if constexpr (kIsTriple<typename Tiling::Math>) restore_infinities(note);
    store_symmetric<Tiling>(engine_.results, scratch, problem_.out, note.matrix, problem_.width,
                            note.corner);
    engine_.clear();
  }

 private:
  // Of this lane's first result, within the tile.
  __device__ static int my_row() { return Tiling::warp_row() + lane() / 4; }
  __device__ static int my_column() { return Tiling::warp_column() + lane() % 4 * 2; }

  __device__ void restore_infinities(const Note& note) {
    if (are_all_finite<Tiling>(engine_.results)) return;
    const auto row_of_a = [&](int row) {
      return [&, row](int k) {
        return *problem_.a.at<float>(note.matrix, A::kDepthMajor ? row : k,
                                     A::kDepthMajor ? k : row);
      };
    };
    const auto plain = [&](int i, int j) {
      const int row = note.corner.row + i, column = note.corner.column + j;
      float value =
          float(problem_.alpha) * plain_dot(0, problem_.depth, row_of_a(row), row_of_a(column));
      if (problem_.c.data)
        value += float(problem_.beta) * *problem_.c.at<float>(note.matrix, row, column);
      return row == column ? value + float(problem_.shift) : value;
    };
    redo_non_finite<Tiling>(engine_.results, problem_.width - note.corner.row,
                            problem_.width - note.corner.column, plain);
  }

  template <class Operand>
  __device__ void load(Element* slice, const typename Pipeline::Map& map, int extent, int depth,
                       int depths) const {
    const auto load = [&](int row, int column, int rows, int columns) {
      pipeline_.template load<typename Operand::Tile>(slice, problem_.a, map, matrix_, row, column,
                                                      rows, columns);
    };
    const int extents = problem_.width - extent;
    A::kDepthMajor ? load(extent, depth, extents, depths) : load(depth, extent, depths, extents);
  }

  __device__ void add_panel(const Element* c, int panel) {
    using Pair = cutlass::AlignedArray<Element, 2>;
    constexpr int kSpan = std::min(Tiling::kWarpN, kDepth);  // What a warp has of one panel.
    const Accumulator alpha = problem_.alpha, beta = problem_.beta;
    const unsigned origin = Panel::offset(my_row(), my_column() % kDepth);
#pragma unroll
    for (int left = 0; left < Tiling::kWarpN; left += kSpan) {
      if ((Tiling::warp_column() + left) / kDepth != panel) continue;
      for_each_result<Tiling>([&](int i, int j, int e) {
        if (8 * j < left || 8 * j >= left + kSpan) return;
        const unsigned offset = Panel::shifted(origin, 16 * i + e / 2 * 8, 8 * j - left);
        const Pair pair = *reinterpret_cast<const Pair*>(c + offset);
        Accumulator& result = engine_.results[i][j][e];
        result = alpha * result + beta * Accumulator(Element(pair[e % 2]));
      });
    }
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
  int matrix_, step_ = 0;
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
  count_launch<Tiling>();
}

template <class Tiling>
void launch_syrk(const SyrkProblem& problem, const Context& context) {
  const auto launch = problem.a_is_transposed ? launch_syrk_kernel<Tiling, Major::kExtent>
                                              : launch_syrk_kernel<Tiling, Major::kDepth>;
  launch(problem, context.device);
}

}  // namespace pyg::matmul
