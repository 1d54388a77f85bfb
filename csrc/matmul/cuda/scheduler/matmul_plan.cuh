// How segment_matmul shares out its tiles.
#pragma once

#include <algorithm>

#include "matmul/cuda/scheduler/slots.cuh"

namespace pyg::matmul {

// A team is one block for each tile of columns; they share their rows through L2.
struct MatmulPlan {
  MatmulProblem problem;
  int slots;
  int teams, turns;  // Each team takes one slot a turn.
  int column_tiles;
  int slices;  // Of one tile.

  // A team's slots follow one another. Dealt out like cards instead, they keep all teams on few
  // types at a time, whose weights then fit L2.
  template <bool kDealt>
  __device__ int slot(unsigned team, unsigned turn) const {
    if (!kDealt) return team * turns + turn;
    // Each round starts elsewhere, or types of one size would give the same teams every idle slot.
    return turn * teams + (team + (turn * 0x9e3779b9u >> 16)) % teams;
  }
};

// A slot is one tile of rows.
template <class Tiling>
using TileCursor = SlotCursor<Tiling::kM, 1>;

// The tiles of one team, in turn.
template <class Tiling>
class TileWalk {
 public:
  int64_t row = 0;
  int rows = 0;

  __device__ int type() const { return cursor_.type; }

  // False once there is none left.
  __device__ bool advance(const MatmulPlan& plan, int team) {
    do {
      const int slot = plan.slot<Tiling::Pipeline::kIsSm90>(team, turn_);
      if (turn_++ >= plan.turns || slot >= plan.slots) return false;
      cursor_.seek(plan.problem.segments, slot);
      row = cursor_.begin + int64_t{Tiling::kM} * unsigned(slot - cursor_.first_slot());
    } while (row >= cursor_.end);
    rows = min(cursor_.end - row, int64_t{Tiling::kM});
    return true;
  }

 private:
  TileCursor<Tiling> cursor_;
  int turn_ = 0;
};

// Shares the tiles out among the teams, of which the device can hold `capacity` blocks at once.
template <class Tiling>
MatmulPlan plan_matmul(const MatmulProblem& problem, int capacity) {
  const int slots = TileCursor<Tiling>::count_slots(problem.segments);
  const int column_tiles = ceil_div(problem.out_width, Tiling::kN);
  const int slices = std::max(ceil_div(problem.in_width, Tiling::kDepth), 1);
  const int resident_teams = std::clamp(capacity / column_tiles, 1, slots);
  const int fair_share = ceil_div(slots, resident_teams);

  // A block that has an SM to itself stays to the end, since nothing would hide the start of
  // the next. So does one that has only one stage, and must first wait for its weights.
  if (Tiling::Pipeline::kIsSm90 || Tiling::kStages == 1) {
    return {problem, slots, resident_teams, fair_share, column_tiles, slices};
  }

  // Others take a short run of neighbouring tiles, which mostly share their weights, and leave.
  // SMs get unequal shares of the memory's bandwidth, and the faster then take more runs.
  constexpr int kRunBytes = 256 << 10;
  const int64_t tile_bytes = Tiling::kM * sizeof(typename Tiling::Element) *
                             (problem.in_width + std::min(problem.out_width, Tiling::kN));
  const int longest_run = std::clamp<int64_t>(kRunBytes / tile_bytes, 2, 8);
  const int run = ceil_div(fair_share, ceil_div(fair_share, longest_run));  // Whole waves.
  return {problem, slots, ceil_div(slots, run), run, column_tiles, slices};
}

}  // namespace pyg::matmul
