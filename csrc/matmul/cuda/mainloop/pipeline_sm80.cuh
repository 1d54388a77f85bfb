// A pipeline streams slices through a ring of stages in shared memory. Loads run ahead of the
// arithmetic across tiles and types alike, so the ring never drains before the block ends.
//
// It drives a block, which has:
//   start()                           finds its place, once the thread has its role;
//   Note fetch(stage)                 starts loading the next slice, and says what it is;
//   multiply(stage, note)             uses the slice;
//   store(note, scratch)              writes a finished tile;
//   bool gathers()                    tells whether `fetch` calls `gather`.
// A note has `ends_tile`, and `done` once there is no slice left.
#pragma once

#include <pyg_lib/copy.cuh>

#include "matmul/cuda/mainloop/shared_tile.cuh"

namespace pyg::matmul {

// All warps load with `cp.async`, then all compute. It takes any alignment, on any GPU.
template <class Tiling>
class CopyPipeline {
  using Element = typename Tiling::Element;
  static constexpr int kStages = Tiling::kStages;

 public:
  static constexpr int kThreads = Tiling::kThreads;
  static constexpr bool kIsSm90 = false, kCanGather = true;
  static constexpr int kMaxSharedBytes = kSm80SharedBytes;
  struct Storage {};

  // A slice whose rows are its depth.
  template <int kExtent>
  using RowSlice = Slice<Element, kExtent, Tiling::kDepth, Major::kExtent>;

  // Whether rows must come by `gather`.
  __host__ __device__ static bool gathers(const Matrix&, const RowIndex& index) {
    return index.rows;
  }

  // What a kernel needs in order to load from a `Matrix`, beyond the matrix itself.
  struct Map {};
  template <class Tile>
  static Map map(const Matrix&, int /*types*/, int64_t /*rows*/, int /*columns*/) {
    return {};
  }
  template <class Tile>
  static Map map_ragged(const Matrix&, int64_t /*rows*/, int /*columns*/) {
    return {};
  }

  __device__ explicit CopyPipeline(Storage&) {}

  // Loads `rows` x `columns` elements from (`row`, `column`) on, and zeros past the matrix's end.
  template <class Tile>
  __device__ void load(Element* tile, const Matrix& matrix, const Map&, int type, int64_t row,
                       int column, int rows, int columns) const {
    Tile::template fill<kThreads>(tile, matrix.at<Element>(type, row, column), matrix.row_stride,
                                  matrix.vector_bytes, rows, columns);
  }

  // Likewise, with zeros in place of all other rows. Returns how deep the slice must be multiplied.
  template <class Tile>
  __device__ int load_ragged(Element* tile, const Matrix& matrix, const Map& map, int64_t row,
                             int column, int rows, int columns) const {
    load<Tile>(tile, matrix, map, 0, row, column, rows, columns);
    return rows;
  }

  // Likewise, from the rows that `GatheredRows` has put in `source_row`.
  template <class Tile>
  __device__ void gather(Element* tile, const Matrix& matrix, unsigned source_row, int column,
                         int rows, int columns) const {
    static_assert(kThreads == 32 * kGatherWarps);
    with_vector_bytes<Element>(matrix.vector_bytes, [&](auto bytes) {
      Tile::template gather<decltype(bytes)::value>(tile, matrix.at<Element>(0, 0, column),
                                                    matrix.row_stride, source_row, rows, columns);
    });
  }

  __device__ void load_vector(Element* to, const Element* from, int count, int vector_bytes) const {
    copy_vector<kThreads>(to, from, count, vector_bytes);
  }

  template <class Block>
  __device__ void run(Block& block, typename Block::Storage& storage) const {
    static_assert(sizeof(storage.a[0]) >= Tiling::kScratchBytes);
    const auto refill = [&](int stage) {
      const auto note = block.fetch(stage);
      if (threadIdx.x == 0) storage.notes[stage] = note;
      commit_group();
    };
    block.start();
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) refill(stage);

    for (int stage = 0, spent = kStages - 1;; spent = stage, stage = next_stage<kStages>(stage)) {
      wait_group<kStages - 2>();
      __syncthreads();  // This slice has arrived for all, and all have left the one before.
      const auto note = storage.notes[stage];
      if (note.done) return;
      refill(spent);
      block.multiply(stage, note);
      if (note.ends_tile) {
        __syncthreads();  // The slice just used becomes scratch space.
        block.store(storage.notes[stage], storage.a[stage]);  // Read anew, to spare registers.
      }
    }
  }
};

}  // namespace pyg::matmul
