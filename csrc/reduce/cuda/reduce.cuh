// Reduces every segment with an `Op`, which has:
//   V, Cells                        the vector that a lane reads, and a cell for each element;
//   kBlocks                         how many blocks an SM must be able to hold;
//   Cells reduce(piece, column)     reads a piece;
//   finish(piece, column, cells)    takes the cells of the piece's whole segment;
//   kWritesRows                     whether `finish` needs every piece, or any one of them.
// With `kTallies` it also reduces over all segments: `reduce` adds to a lane's `Cells& tally`, and
// each chunk leaves a row of those in the op's `tallies`.
//
// A segment that is cut leaves its cells in each of its chunks, and a second kernel merges those in
// a fixed order. So every run gives the same bits.
#pragma once

#include "common/cuda/ids.cuh"
#include "common/workspace.h"
#include "reduce/cuda/chunks.cuh"

namespace pyg::reduction {

template <class Op, class = void>
constexpr bool kTallies = false;
template <class Op>
constexpr bool kTallies<Op, std::void_t<decltype(Op::kTallies)>> = Op::kTallies;

template <class Cells>
struct Partials {
  static constexpr int kNone = -1;

  Cells* cells;       // Two rows for each chunk.
  int32_t* entering;  // For each chunk, the segment that enters it, or kNone.

  __device__ Cells& at(const Plan& plan, int chunk, Cut cut, int column) const {
    const int64_t row = 2 * chunk + (cut == Cut::kLeaves);
    return cells[(row * plan.width + column) / Cells::kSize];
  }
};

// `reduce(piece)` or `reduce(piece, tally)` reads a piece.
template <bool kInOrder, class Op, class Cells, class Reduce>
__device__ __forceinline__ void reduce_chunk(const Plan& plan, const Op& op,
                                             const Partials<Cells>& partials, const Chunk& chunk,
                                             Reduce reduce) {
  const Groups groups = kInOrder ? Groups::warp() : plan.groups;
  int entering = partials.kNone;
  [[maybe_unused]] Cells tally{};
  chunk.for_each_piece<kInOrder>([&](const Piece& piece, Cut cut, Groups team) {
    Cells cells;
    if constexpr (kTallies<Op>) {
      cells = reduce(piece, tally);
    } else {
      cells = reduce(piece);
    }
    cells = groups.merge_across(cells, team);
    if (cut == Cut::kEnters) entering = piece.segment;
    if (cut == Cut::kIdle || !chunk.has_column()) return;
    const bool leads = team.my_lane() < groups.lanes();
    if (cut == Cut::kNone && (leads || Op::kWritesRows)) op.finish(piece, chunk.column, cells);
    if (cut != Cut::kNone && leads) partials.at(plan, chunk.index, cut, chunk.column) = cells;
  });
  if (chunk.tile == 0 && lane() == 0) partials.entering[chunk.index] = entering;
  if constexpr (Op::kWritesRows) chunk.clear_uncovered<typename Op::V>(op.out);
  if constexpr (kTallies<Op>) {
    tally = groups.merge_across(tally, Groups::warp());
    if (groups.mine() > 0 || !chunk.has_column()) return;
    op.tallies[(int64_t{chunk.index} * plan.width + chunk.column) / Cells::kSize] = tally;
  }
}

template <class Op, class Cells = typename Op::Cells>
__global__ void __launch_bounds__(kThreads, Op::kBlocks)
    reduce_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Op op,
                  const Partials<Cells> partials) {
  const Chunk chunk(plan);
  if (!chunk.exists()) return;
  reduce_chunk<false>(plan, op, partials, chunk, [&](const Piece& piece, auto&... tally) {
    return op.reduce(piece, chunk.column, tally...);
  });
}

// The chunks that a segment enters share its columns, so a hub is merged by many warps.
template <class Op, class Cells = typename Op::Cells>
__global__ void __launch_bounds__(kThreads)
    merge_cuts_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Op op,
                      const Partials<Cells> partials, const __grid_constant__ Ids offsets) {
  // The check rides along here, where it costs no launch and nobody's registers.
  if (offsets.label.text[0]) offsets.check_each([](int64_t, int64_t) {});
  const Chunk chunk(plan);
  const int64_t segment = chunk.exists() ? partials.entering[chunk.index] : partials.kNone;
  if (segment == partials.kNone) return;
  const int begin = plan.offset(segment), end = plan.offset(segment + 1);
  const int first = plan.chunk_of(begin, segment),
            entered = plan.chunk_of(end - 1, segment) - first;
  const Groups groups{max(plan.groups.log2_lanes - (31 - __clz(entered)), 0)};
  const int first_lane = (chunk.index - first - 1) * groups.lanes();
  if (first_lane >= plan.groups.lanes()) return;
  const int column = chunk.column_at(first_lane + groups.my_lane());

  Cells cells{};
  const int terms = column < plan.width ? entered + 1 : 0;
  constexpr int kLoadsInFlight = 128 / std::max<int>(sizeof(Cells), 16);
  for (int next = groups.mine(); next < terms; next += kLoadsInFlight * groups.count()) {
    Cells loaded[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int term = next + i * groups.count();
      if (term >= terms) break;
      loaded[i] = partials.at(plan, first + term, term ? Cut::kEnters : Cut::kLeaves, column);
    }
#pragma unroll
    for (const Cells& others : loaded) merge(cells, others);
  }
  cells = groups.merge_across(cells, Groups::warp());
  if (groups.mine() > 0 || column >= plan.width) return;
  if constexpr (Op::kWritesRows) {
    partials.at(plan, first, Cut::kLeaves, column) = cells;
  } else {
    op.finish({unsigned(segment), unsigned(end - begin), 0, 0, 1}, column, cells);
  }
}

constexpr int kFinishThreads = 256;

// Hands the merged cells back to every piece of a cut segment. Nothing is added up here, so a whole
// block shares each chunk: its short runs fill the device to the end.
template <class Op, class Cells = typename Op::Cells>
__global__ void __launch_bounds__(kFinishThreads)
    finish_cuts_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Op op,
                       const Partials<Cells> partials) {
  const Chunk chunk(plan, blockIdx.x);
  if (!chunk.has_column()) return;
  const auto finish = [&](int segment) {
    const int first = plan.chunk_of(plan.offset(segment), segment);
    op.finish(chunk.share_of_block(segment), chunk.column,
              Cells(partials.at(plan, first, Cut::kLeaves, chunk.column)));
  };
  const int enters = partials.entering[chunk.index];
  const int leaves = chunk.index + 1 < plan.chunks ? partials.entering[chunk.index + 1] : enters;
  if (enters != partials.kNone) finish(enters);
  if (leaves != partials.kNone && leaves != enters) finish(leaves);
}

// The entries of a reduction: those of an index, or else the rows of a matrix.
struct Entries {
  int64_t count;
  bool are_gathered;

  Entries(Tensor index, Tensor matrix = Tensor())
      : count((index ? index : matrix).size(0)), are_gathered(index) {}
};

template <class Op, class Cells>
void launch_reduction(void (*kernel)(Plan, Op, Partials<Cells>), const Op& op, Tensor ptr,
                      const Label& label, Entries entries, Tensor out) {
  if (out.size(0) == 0 || out.size(1) == 0) return;
  Plan plan(ptr, entries.count, out.size(1), Cells::kSize);
  plan.takes_tiles_in_turn = entries.are_gathered;
  const int64_t vectors = int64_t{2} * plan.chunks * (plan.width / Cells::kSize);
  const Workspace workspace(out, sizeof(Cells) * vectors + sizeof(int32_t) * plan.chunks);
  Cells* const cells = workspace.data<Cells>();
  const Partials<Cells> partials{cells, reinterpret_cast<int32_t*>(cells + vectors)};

  const Device device(out.device());
  plan.launch(device, kernel, op, partials);
  if (plan.chunks > 1 || label.text[0]) {
    plan.launch(device, merge_cuts_kernel<Op>, op, partials,
                Ids(label, ptr, entries.count + 1, true));
  }
  if constexpr (Op::kWritesRows) {
    if (plan.chunks > 1)
      device.launch(finish_cuts_kernel<Op>, plan.shares(), kFinishThreads, 0, plan, op, partials);
  }
}

// With a `label`, `ptr` is checked too, unless the result is empty.
template <class Op>
void reduce_segments(const Op& op, Tensor ptr, const Label& label, Entries entries, Tensor out) {
  launch_reduction(reduce_kernel<Op>, op, ptr, label, entries, out);
}

}  // namespace pyg::reduction
