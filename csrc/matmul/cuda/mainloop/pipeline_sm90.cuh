#pragma once

#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/copy_sm90.hpp>
#include <cutlass/cuda_host_adapter.hpp>

#include "matmul/cuda/mainloop/shared_tile.cuh"

namespace pyg::matmul {

// Whether Hopper's TMA can read `types` matrices of `rows` rows from here.
inline bool suits_tma(const Matrix& matrix, int types, int64_t rows) {
  return matrix.vector_bytes == 16 && matrix.row_stride > 0 && rows <= INT32_MAX &&
         (types == 1 || (matrix.type_stride > 0 && matrix.type_stride < int64_t{1} << 36));
}

// One warp finds the work and has TMA load it; the others only compute. They meet at
// a pair of barriers for each stage, never all at once. The interface is `CopyPipeline`'s.
template <class Tiling>
class TmaPipeline {
  using Element = typename Tiling::Element;
  static constexpr int kStages = Tiling::kStages;

 public:
  // Registers move between whole warpgroups only, so the loading warp brings three more. They
  // join it when rows are gathered or unaligned, which TMA cannot load.
  static constexpr int kThreads = Tiling::kThreads + 32 * kGatherWarps;
  static constexpr bool kIsSm90 = true;
  // Plain TF32 leaves its rounding to TMA.
  static constexpr bool kCanGather = !std::is_same_v<typename Tiling::Math, Tf32>;
  static constexpr int kMaxSharedBytes = 227 << 10;

  struct Storage {
    alignas(128) char scratch[Tiling::kScratchBytes];
    cutlass::arch::ClusterTransactionBarrier loaded[kStages];
    cutlass::arch::ClusterBarrier used[kStages];
  };

  __host__ __device__ static bool gathers(const Matrix& matrix, const RowIndex& index) {
    return kCanGather && needs_copies(matrix, index);
  }

  using Map = CUtensorMap;

  template <int kExtent>
  using RowSlice = Slice<Element, kExtent, Tiling::kDepth, Major::kExtent>;

  template <class Tile>
  static Map map(const Matrix& matrix, int types, int64_t rows, int columns) {
    static_assert(Tile::kPanel == Tile::kLine && Tile::kUnit * sizeof(Element) == 16);
    const cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows), cuuint64_t(types)};
    const cuuint64_t strides[] = {
        matrix.row_stride * sizeof(Element),
        (types > 1 ? matrix.type_stride : matrix.row_stride) * sizeof(Element)};
    const cuuint32_t box[] = {Tile::kPanel, Tile::kRows, 1}, steps[] = {1, 1, 1};
    // Floats declared as TF32 are rounded on the way.
    constexpr auto kType = std::is_same_v<typename Tiling::Math, Tf32>
                               ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                           : sizeof(Element) == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                  : CU_TENSOR_MAP_DATA_TYPE_UINT16;
    Map map;
    const CUresult status = CUTLASS_CUDA_DRIVER_WRAPPER_CALL(cuTensorMapEncodeTiled)(
        &map, kType, 3, matrix.data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    check(status == CUDA_SUCCESS, "pyg_lib: CUDA refused a tensor map, with error ", status);
    return map;
  }

  // TMA zeroes only what lies outside its map, and a type may end at any row. So the map is
  // a stack of overlapping windows, one slice deep, that start at every row. A box that starts
  // above window r by d rows gets d rows of zeros, and then the rows from r on.
  template <class Tile>
  static Map map_ragged(Matrix matrix, int64_t rows, int columns) {
    matrix.type_stride = matrix.row_stride;
    return map<Tile>(matrix, rows, Tile::kRows, columns);
  }

  __device__ explicit TmaPipeline(Storage& storage) : storage_(storage) {}

  template <class Tile>
  __device__ void load(Element* tile, const Matrix&, const Map& map, int type, int64_t row,
                       int column, int /*rows*/, int /*columns*/) const {
    if (!leads()) return;
    storage_.loaded[stage_].expect_transaction(Tile::kSize * sizeof(Element));
#pragma unroll
    for (int panel = 0; panel < Tile::kColumns; panel += Tile::kPanel) {
      cute::SM90_TMA_LOAD_3D::copy(&map, loaded(), uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                   tile + panel * Tile::kRows, column + panel, row, type);
    }
  }

  template <class Tile>
  __device__ int load_ragged(Element* tile, const Matrix& matrix, const Map& map, int64_t row,
                             int column, int rows, int columns) const {
    load<Tile>(tile, matrix, map, row, rows - Tile::kRows, column, rows, columns);
    return Tile::kRows;
  }

  template <class Tile>
  __device__ void gather(Element* tile, const Matrix& matrix, unsigned source_row, int column,
                         int rows, int columns) const {
    with_vector_bytes<uint32_t>(matrix.vector_bytes, [&](auto bytes) {
      Tile::template gather<decltype(bytes)::value>(tile, matrix.at<Element>(0, 0, column),
                                                    matrix.row_stride, source_row, rows, columns);
    });
    cutlass::arch::cpasync_barrier_arrive(loaded());  // It waits for these copies too.
  }

  __device__ void load_vector(Element* to, const Element* from, int count, int vector_bytes) const {
    if (threadIdx.x >= Tiling::kThreads + 32) return;
    copy_vector<32>(to, from, count, vector_bytes);
    cutlass::arch::cpasync_barrier_arrive(loaded());
  }

  template <class Block>
  __device__ void run(Block& block, typename Block::Storage& storage) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const int loading_warps = block.gathers() ? kGatherWarps : 1;
    if (threadIdx.x < kStages) {
      storage_.loaded[threadIdx.x].init(loading_warps);
      storage_.used[threadIdx.x].init(Tiling::kThreads);
      cutlass::arch::fence_view_async_shared();
    }
    __syncthreads();
    if (threadIdx.x >= Tiling::kThreads) {
      cutlass::arch::warpgroup_reg_dealloc<40>();
      if (threadIdx.x < Tiling::kThreads + 32 * loading_warps) produce(block, storage);
    } else {
      cutlass::arch::warpgroup_reg_alloc<232>();
      consume(block, storage);
    }
#else
    __trap();  // The host launches this only where `has_sm90` found code for it.
#endif
  }

 private:
  template <class Block>
  __device__ void produce(Block& block, typename Block::Storage& storage) {
    block.start();
    for (bool done = false; !done; advance()) {
      storage_.used[stage_].wait(phase_ ^ 1);  // Passes at once in the first round.
      const auto note = block.fetch(stage_);
      __syncwarp();
      if (leads()) storage.notes[stage_] = note;
      if (lane() == 0) storage_.loaded[stage_].arrive();
      done = note.done;
    }
    commit_group();
    wait_group<0>();  // A thread must outlive its copies.
  }

  template <class Block>
  __device__ void consume(Block& block, typename Block::Storage& storage) {
    block.start();
    for (;; advance()) {
      storage_.loaded[stage_].wait(phase_);
      const auto note = storage.notes[stage_];
      if (note.done) return;
      // `wgmma` reads by TMA's async proxy, which does not see `cp.async` by itself.
      if (block.gathers()) cutlass::arch::fence_view_async_shared();
      block.multiply(stage_, note);
      // One lane could speak for its warp, but that is no faster, and racecheck cannot follow it.
      storage_.used[stage_].arrive();
      if (note.ends_tile) block.store(note, storage_.scratch);
    }
  }

  __device__ static bool leads() { return threadIdx.x == Tiling::kThreads; }

  __device__ void advance() {
    stage_ = next_stage<kStages>(stage_);
    phase_ ^= stage_ == 0;
  }

  __device__ uint64_t* loaded() const {
    return reinterpret_cast<uint64_t*>(&storage_.loaded[stage_]);
  }

  Storage& storage_;
  int stage_ = 0;
  uint32_t phase_ = 0;
};

}  // namespace pyg::matmul
