// segment_matmul: a block keeps one tile of columns, and walks down over tiles of rows.
#pragma once

#include "matmul/cuda/epilogue/infinities.cuh"
#include "matmul/cuda/epilogue/store.cuh"
#include "matmul/cuda/scheduler/matmul_plan.cuh"

namespace pyg::matmul {

// 3xTF32 on SM90 reads weights that `pack_weights` has split in two.
template <class Tiling>
constexpr int kWeightParts = Tiling::Pipeline::kIsSm90 && kIsTriple<typename Tiling::Math> ? 2 : 1;

template <class Tiling, Major kWeightMajor>
class MatmulBlock {
  using Element = typename Tiling::Element;
  using Pipeline = typename Tiling::Pipeline;
  static constexpr int kM = Tiling::kM, kN = Tiling::kN, kDepth = Tiling::kDepth;
  static constexpr int kStages = Tiling::kStages;
  static constexpr bool kTransposed = kWeightMajor == Major::kDepth;
  static constexpr int kParts = kWeightParts<Tiling>;
  using X = Slice<Element, kM, kDepth, Major::kDepth>;
  using Weight =
      Slice<Element, kN, kDepth * kParts, kWeightMajor, kTransposed ? 16 / sizeof(Element) : 8>;

 public:
  struct alignas(16) Note {
    int64_t row;
    uint16_t rows, depths;
    uint8_t weight_stage;
    bool starts_tile, ends_tile, done;
  };

  struct Storage {
    Element a[kStages][X::Tile::kSize];
    Element weight[kStages][Weight::Tile::kSize];
    Element bias[kStages][kN];
    Note notes[kStages];
    typename Pipeline::Storage pipeline;
  };

  struct Maps {
    typename Pipeline::Map x, weight;
  };

  static Maps map(const MatmulProblem& p) {
    const int depth = kParts == 1 ? p.in_width : p.weight.row_stride;
    const int rows = kTransposed ? p.out_width : depth, columns = kTransposed ? depth : p.out_width;
    return {
        Pipeline::gathers(p.x, p.x_index)
            ? typename Pipeline::Map{}
            : Pipeline::template map<typename X::Tile>(p.x, 1, p.segments.rows, p.in_width),
        Pipeline::template map<typename Weight::Tile>(p.weight, p.segments.types, rows, columns)};
  }

  __device__ MatmulBlock(const MatmulPlan& plan, const Maps& maps)
      : plan_(plan),
        problem_(plan.problem),
        maps_(maps),
        column_(blockIdx.x % plan.column_tiles * kN),
        team_(blockIdx.x / plan.column_tiles) {}

  __device__ void run() { pipeline_.run(*this, storage_); }

  __device__ void start() {}

  __device__ bool gathers() const { return Pipeline::gathers(problem_.x, problem_.x_index); }

  __device__ Note fetch(int stage) {
    if (slice_ == 0 && !next_tile()) return {0, 0, 0, 0, false, false, true};
    const int depth = slice_ * kDepth, depths = min(problem_.in_width - depth, kDepth);
    const bool first = slice_ == 0, last = slice_ + 1 == plan_.slices;
    const Note note{
        walk_.row, uint16_t(walk_.rows), uint16_t(depths), uint8_t(weight_stage_), first, last,
        false};

    fetch_rows(storage_.a[stage], depth, note);
    if (!reuses_weights_) fetch_weights(depth * kParts, depths * kParts);
    if (note.starts_tile && problem_.bias.data) {
      pipeline_.load_vector(storage_.bias[stage],
                            problem_.bias.at<Element>(walk_.type(), 0, column_), columns(),
                            problem_.bias.vector_bytes);
    }
    weight_stage_ = next_stage<kStages>(weight_stage_);
    slice_ = note.ends_tile ? 0 : slice_ + 1;
    return note;
  }

  __device__ void multiply(int stage, const Note& note) {
    if (note.starts_tile) start_from_bias(storage_.bias[stage]);
    const int depths = Tiling::warp_row() < note.rows ? note.depths : 0;
    engine_.multiply(storage_.a[stage], storage_.weight[note.weight_stage], depths);
  }

  __device__ void store(const Note& note, void* scratch) {
    if constexpr (kIsTriple<typename Tiling::Math>) restore_infinities(note);
    const Matrix& out = problem_.out;
    const auto store_from = [&](int64_t row, auto row_of) {
      store_results<Tiling>(engine_.results, scratch, out.at<Element>(0, row, column_),
                            out.row_stride, out.vector_bytes, note.rows, columns(), row_of);
    };
    if (!problem_.out_index.rows) return store_from(note.row, ConsecutiveRows<Tiling>{});
    store_from(0, ScatteredRows<Tiling>(problem_.out_index, note.row, note.rows));
  }

 private:
  __device__ int columns() const { return min(problem_.out_width - column_, kN); }

  __device__ bool next_tile() {
    const int previous_type = walk_.type();
    if (!walk_.advance(plan_, team_)) return false;

    // Weights have a ring of their own that turns only when it is loaded. If a type's slices all
    // fit, its next tile finds them still there.
    reuses_weights_ = walk_.type() == previous_type && plan_.slices <= kStages;
    if (reuses_weights_) {
      weight_stage_ += (weight_stage_ < plan_.slices ? kStages : 0) - plan_.slices;
    }
    return true;
  }

  __device__ void fetch_rows(Element* tile, int depth, const Note& note) {
    using Tile = typename X::Tile;
    if (!gathers()) {
      return pipeline_.template load<Tile>(tile, problem_.x, maps_.x, 0, walk_.row, depth,
                                           walk_.rows, note.depths);
    }
    const unsigned source_row = gathered_.get(problem_.x_index, problem_.segments, walk_.row);
    pipeline_.template gather<Tile>(tile, problem_.x, source_row, depth, walk_.rows, note.depths);
    if (note.ends_tile)
      gathered_.expect(problem_.x_index, problem_.segments, walk_.row + walk_.rows);
  }

  __device__ void fetch_weights(int depth, int depths) const {
    const auto load = [&](int row, int column, int rows, int columns) {
      pipeline_.template load<typename Weight::Tile>(storage_.weight[weight_stage_],
                                                     problem_.weight, maps_.weight, walk_.type(),
                                                     row, column, rows, columns);
    };
    kTransposed ? load(column_, depth, columns(), depths) : load(depth, column_, depths, columns());
  }

  __device__ void start_from_bias(const Element* bias) {
    using Pair = cutlass::AlignedArray<Element, 2>;
    if (!problem_.bias.data) return engine_.clear();
    const Pair* pairs = reinterpret_cast<const Pair*>(bias + Tiling::warp_column()) + lane() % 4;
    engine_.reset([&](int j, int e) {
      const Pair pair = pairs[4 * j];
      return static_cast<typename Tiling::Accumulator>(pair[e % 2]);
    });
  }

  __device__ void restore_infinities(const Note& note) {
    if (are_all_finite<Tiling>(engine_.results)) return;
    const int type = last_that_holds(0, problem_.segments.types, [&](int each) {
      return read_offset(problem_.segments, each) <= note.row;
    });
    redo_non_finite<Tiling>(engine_.results, note.rows, columns(), [&](int i, int j) {
      return plain_result<kParts>(problem_, type, note.row + i, column_ + j);
    });
  }

  const MatmulPlan& plan_;
  const MatmulProblem& problem_;
  const Maps& maps_;
  const int column_, team_;
  Storage& storage_ = shared_storage<Storage>();
  Pipeline pipeline_{storage_.pipeline};
  typename Tiling::template Engine<X, Weight> engine_;

  // Where the loads are, ahead of the arithmetic.
  TileWalk<Tiling> walk_;
  GatheredRows<kM> gathered_;
  int slice_ = 0, weight_stage_ = 0;
  bool reuses_weights_ = false;
};

template <class Tiling, Major kWeightMajor, class Block = MatmulBlock<Tiling, kWeightMajor>>
__global__ void __launch_bounds__(Tiling::Pipeline::kThreads, Tiling::kBlocks)
    segment_matmul_kernel(const __grid_constant__ MatmulPlan plan,
                          const __grid_constant__ typename Block::Maps maps) {
  if constexpr (!Tiling::Pipeline::kIsSm90) assert_valid(plan.problem.segments, Op::kMatmul);
  Block(plan, maps).run();
}

}  // namespace pyg::matmul
