// segment_outer: a block keeps one tile of the result, and streams one chunk of rows past it.
// With `kSymmetric` it is segment_syrk, where a and b are one matrix.
#pragma once

#include "matmul/cuda/epilogue/infinities.cuh"
#include "matmul/cuda/epilogue/triangle.cuh"
#include "matmul/cuda/mainloop/column_sums.cuh"
#include "matmul/cuda/mainloop/subtotals.cuh"
#include "matmul/cuda/scheduler/outer_plan.cuh"

namespace pyg::matmul {

template <class Tiling, int kCapacity, bool kSymmetric>
class OuterBlock {
  using Element = typename Tiling::Element;
  using Accumulator = typename Tiling::Accumulator;
  using Pipeline = typename Tiling::Pipeline;
  static constexpr int kM = Tiling::kM, kN = Tiling::kN, kDepth = Tiling::kDepth;
  using A = typename Pipeline::template RowSlice<kM>;
  using B = typename Pipeline::template RowSlice<kN>;
  using Engine = typename Tiling::template Engine<A, B>;
  // Lists and symmetric products have no index.
  static constexpr bool kMayGather = Pipeline::kCanGather && kCapacity == 1 && !kSymmetric;
  static_assert(kCapacity == 1 || !Pipeline::kIsSm90, "a launch has maps for one problem");

 public:
  // Whether a type lies within this chunk, or has only a partial sum here.
  enum class Part : uint8_t { kWhole, kEntering, kLeaving };

  struct alignas(16) Note {
    int type, depths;
    Part part;
    Pause pause;
    bool ends_tile, done;
  };

  struct Storage {
    Element a[Tiling::kStages][A::Tile::kSize];
    Element b[Tiling::kStages + Engine::kSpareSlices][B::Tile::kSize];
    Note notes[Tiling::kStages];
    typename Pipeline::Storage pipeline;
  };

  struct Maps {
    typename Pipeline::Map a, b;
  };

  __host__ __device__ static bool gathers(const OuterProblem& p) {
    return Pipeline::gathers(p.a, p.a_index) || Pipeline::gathers(p.b, p.b_index);
  }

  static Maps map(const OuterProblem& p) {
    if (gathers(p)) return {};
    return {Pipeline::template map_ragged<typename A::Tile>(p.a, p.segments.rows, p.a_width),
            Pipeline::template map_ragged<typename B::Tile>(p.b, p.segments.rows, p.b_width)};
  }

  __device__ OuterBlock(const OuterPlan& plan, const Maps& maps, unsigned block)
      : plan_(plan), problem_(plan.problem), maps_(maps), block_(block) {}

  __device__ void run() { pipeline_.run(*this, storage_); }

  __device__ void start() {
    unsigned block = block_;
    asm volatile("" : "+r"(block));  // Or the roles would share this work, and spill its results.
    corner_ = corner_of(plan_, block % plan_.tiles);
    chunk_ = block / plan_.tiles;
    slot_ = chunk_ * plan_.chunk_slots;
    // The blocks that load the same columns of b share the summing of them, warp by warp.
    sums_columns_ =
        !kSymmetric && problem_.sums.data && threadIdx.x / 32 % plan_.row_tiles == corner_.row / kM;
    engine_.clear();
    if constexpr (Engine::kSpareSlices > 0) engine_.take_spare_slices(storage_.b[Tiling::kStages]);
  }

  __device__ bool gathers() const { return kMayGather && gathers(problem_); }

  __device__ Note fetch(int stage) {
    const int chunk_begin = chunk_ * plan_.chunk_slots;
    const int chunk_end = min(chunk_begin + plan_.chunk_slots, plan_.slots);
    while (slot_ >= stop_) {
      if (slot_ >= chunk_end) return {0, 0, Part::kWhole, Pause::kNone, false, true};
      cursor_.seek(problem_.segments, slot_);
      stop_ = slot_ < cursor_.first_slot() ? 0 : min(cursor_.end_slot(), chunk_end);
      slot_ += slot_ >= stop_;  // Past a spare slot.
    }
    const int64_t row = cursor_.begin + int64_t{kDepth} * (slot_++ - cursor_.first_slot());
    const int rows = max(min(cursor_.end - row, int64_t{kDepth}), int64_t{0});
    const int depths = load(stage, row, rows);

    if (slot_ < stop_) {
      const int done = slot_ - max(cursor_.first_slot(), chunk_begin);
      const Pause pause = Subtotals<Tiling>::pause_after(done, stop_ - slot_);
      return {0, depths, Part::kWhole, pause, pause != Pause::kNone, false};
    }
    const Part part = cursor_.first_slot() < chunk_begin ? Part::kEntering
                      : cursor_.end_slot() > chunk_end   ? Part::kLeaving
                                                         : Part::kWhole;
    return {cursor_.type, depths, part, Pause::kNone, true, false};
  }

  __device__ void multiply(int stage, const Note& note) {
    if (sums_columns_) sums_.add(storage_.b[stage]);
    const Element *a = storage_.a[stage], *b = storage_.b[stage];
    engine_.multiply(kSymmetric ? a_slice<Tiling>(corner_, a, b) : a, b, note.depths);
  }

  __device__ void store(const Note& note, void* scratch) {
    constexpr bool kIs3xTf32 = kIsTriple<typename Tiling::Math>;
    if (note.pause != Pause::kNone) {
      const Subtotals<Tiling> subtotals(plan_.subtotals, block_);
      subtotals.add(engine_.results, note.pause);
      if (note.pause == Pause::kLast) return subtotals.load(engine_.results);
      if (!kIs3xTf32) engine_.clear();
      return;
    }
    if constexpr (kIs3xTf32) restore_infinities(note.type);
    if (note.part == Part::kWhole) {
      store_type(note.type, scratch);
    } else {
      const bool enters = note.part == Part::kEntering;
      store_partial(enters ? plan_.entering(chunk_) : plan_.leaving(chunk_), scratch);
    }
    engine_.clear();
  }

 private:
  __device__ static Corner corner_of(const OuterPlan& plan, unsigned tile) {
    if constexpr (kSymmetric) return Triangle<Tiling>::corner(tile);
    return {int(tile / plan.column_tiles * kM), int(tile % plan.column_tiles * kN)};
  }

  // Both return how deep the slice must be multiplied.
  __device__ int load(int stage, int64_t row, int rows) {
    if constexpr (kMayGather) {
      if (gathers()) return gather(stage, row, rows);
    }
    if (!kSymmetric || !corner_.is_on_diagonal()) {
      pipeline_.template load_ragged<typename A::Tile>(storage_.a[stage], problem_.a, maps_.a, row,
                                                       corner_.row, rows,
                                                       problem_.a_width - corner_.row);
    }
    return pipeline_.template load_ragged<typename B::Tile>(storage_.b[stage], problem_.b, maps_.b,
                                                            row, corner_.column, rows,
                                                            problem_.b_width - corner_.column);
  }

  __device__ int gather(int stage, int64_t row, int rows) {
    const unsigned a_row = gathered_a_.get(problem_.a_index, problem_.segments, row);
    const unsigned b_row = gathered_b_.get(problem_.b_index, problem_.segments, row);
    pipeline_.template gather<typename A::Tile>(storage_.a[stage], problem_.a, a_row, corner_.row,
                                                rows, problem_.a_width - corner_.row);
    pipeline_.template gather<typename B::Tile>(storage_.b[stage], problem_.b, b_row,
                                                corner_.column, rows,
                                                problem_.b_width - corner_.column);
    gathered_a_.expect(problem_.a_index, problem_.segments, row + rows);
    gathered_b_.expect(problem_.b_index, problem_.segments, row + rows);
    return rows;
  }

  __device__ void restore_infinities(int type) {
    if (are_all_finite<Tiling>(engine_.results)) return;
    SliceCursor<Tiling> cursor;
    cursor.move_to(problem_.segments, type);
    const auto first_row_of = [&](int chunk) {
      const int64_t slices = max(chunk * plan_.chunk_slots - cursor.first_slot(), 0);
      return min(cursor.begin + slices * kDepth, cursor.end);
    };
    const int64_t begin = first_row_of(chunk_), rows = first_row_of(chunk_ + 1) - begin;
    const auto plain = [&](int i, int j) {
      const auto a = [&](int64_t k) {
        return element_at(problem_.a, problem_.a_index, begin + k, corner_.row + i);
      };
      const auto b = [&](int64_t k) {
        return element_at(problem_.b, problem_.b_index, begin + k, corner_.column + j);
      };
      return plain_dot(0, rows, a, b);
    };
    redo_non_finite<Tiling>(engine_.results, problem_.a_width - corner_.row,
                            problem_.b_width - corner_.column, plain);
  }

  __device__ void store_partial(int index, void* scratch) {
    const Matrix& out = plan_.partials;
    const int rows = problem_.a_width - corner_.row, columns = out.row_stride - corner_.column;
    store_results<Tiling>(engine_.results, scratch,
                          out.at<Accumulator>(index, corner_.row, corner_.column), out.row_stride,
                          16, rows, columns);
    if (sums_columns_)
      sums_.flush(out.at<Accumulator>(index, problem_.a_width, corner_.column), columns);
  }

  __device__ void store_type(int type, void* scratch) {
    const Matrix& out = problem_.out;
    const int rows = problem_.a_width - corner_.row, columns = problem_.b_width - corner_.column;
    if constexpr (kSymmetric) {
      store_symmetric<Tiling>(engine_.results, scratch, out, type, problem_.a_width, corner_);
    } else if (problem_.out_is_transposed) {
      store_transposed<Tiling>(engine_.results, out.at<Element>(type, corner_.column, corner_.row),
                               out.row_stride, rows, columns);
    } else {
      store_results<Tiling>(engine_.results, scratch,
                            out.at<Element>(type, corner_.row, corner_.column), out.row_stride,
                            out.vector_bytes, rows, columns);
    }
    if (sums_columns_) sums_.flush(problem_.sums.at<Element>(type, 0, corner_.column), columns);
  }

  const OuterPlan& plan_;
  const OuterProblem& problem_;
  const Maps& maps_;
  const unsigned block_;
  Corner corner_;
  int chunk_;
  bool sums_columns_;
  Storage& storage_ = shared_storage<Storage>();
  Pipeline pipeline_{storage_.pipeline};
  Engine engine_;
  ColumnSums<Tiling, B> sums_;

  // Where the loads are, ahead of the arithmetic. The type's slices in this chunk end at `stop_`.
  SliceCursor<Tiling> cursor_;
  GatheredRows<kDepth> gathered_a_, gathered_b_;
  int slot_, stop_ = 0;
};

template <class Tiling, int kCapacity, bool kSymmetric,
          class Block = OuterBlock<Tiling, kCapacity, kSymmetric>>
__global__ void __launch_bounds__(Tiling::Pipeline::kThreads, Tiling::kBlocks)
    segment_outer_kernel(const __grid_constant__ OuterBatch<kCapacity> batch,
                         const __grid_constant__ typename Block::Maps maps) {
  const int index = batch.find();
  const unsigned first = kCapacity == 1 ? 0 : batch.first_block[index];
  Block(batch.plans[index], maps, blockIdx.x - first).run();
}

}  // namespace pyg::matmul
