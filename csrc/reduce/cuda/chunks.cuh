// How the segment kernels share out their work. A segment takes one step for each entry and one for
// its result, so segment s starts at step ptr[s] + s. All steps are cut into equal chunks, one for
// each warp, which balances hubs and runs of empty segments alike.
//
// A segment belongs to the chunk it starts in, unless it is longer than `longest_whole`: then it is
// cut where chunks meet. A warp takes several short segments at once, or one long one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/cuda/launch.h"
#include "common/cuda/matrix.h"
#include "reduce/cuda/groups.cuh"

namespace pyg::reduction {

constexpr int kThreads = 128;
constexpr int kLongestShort = 32;

// From the shapes alone, so that every run works in the same order.
struct Plan {
  const int32_t* ptr;
  int ptr_stride;  // Of int64 offsets, only the low words are read.
  int segments, entries, width, vector_size;
  Groups groups;
  Groups teams;      // Of groups that take turns within a short segment.
  int column_tiles;  // Each is as wide as a group.
  int chunks, longest_whole;
  int64_t chunk_steps;
  // Gathered rows are read many times. With one tile of columns at a time, more of them stay in L2.
  bool takes_tiles_in_turn = false;

  // For a `width` above 0.
  Plan(Tensor offsets, int64_t entries, int64_t width, int vector_size)
      : ptr(offsets.data<int32_t>()),
        ptr_stride(offsets.element_size() / 4),
        segments(offsets.size(0) - 1),
        entries(entries),
        width(checked_size(width)),
        vector_size(vector_size),
        groups(Groups::covering(width / vector_size, 32)),
        teams(groups),
        column_tiles(ceil_div(width / vector_size, groups.lanes())) {
    // Narrow rows are read together, as far as the usual segment has two batches for each group.
    while (teams.lanes() < 8 &&
           entries >= int64_t{16} * segments * (teams.lanes() / groups.lanes()))
      ++teams.log2_lanes;

    // Enough for a few waves on any GPU. It also bounds a reduction's workspace.
    constexpr int kMostWarps = 12 << 10;
    constexpr int kFewestStepsPerGroup = 32;
    const int64_t steps = entries + segments;
    chunk_steps = std::max<int64_t>(ceil_div(steps, std::max(kMostWarps / column_tiles, 1)),
                                    kFewestStepsPerGroup * groups.count());
    chunks = ceil_div(steps, chunk_steps);
    longest_whole = std::max<int64_t>(chunk_steps / 2, kLongestShort);
  }

  int64_t shares() const { return int64_t{chunks} * column_tiles; }

  // With one warp for each share.
  template <class... Arguments>
  void launch(const Device& device, void (*kernel)(Plan, Arguments...),
              const Arguments&... arguments) const {
    device.launch(kernel, ceil_div(32 * shares(), kThreads), kThreads, 0, *this, arguments...);
  }

  // Even a damaged `ptr` stays within the entries.
  __device__ int offset(int64_t segment) const {
    return min(unsigned(__ldg(ptr + segment * ptr_stride)), unsigned(entries));
  }

  __device__ int chunk_of(int entry, int64_t segment) const {
    return (entry + segment) / chunk_steps;
  }
};

// The entries that one group takes of a segment.
struct Piece {
  unsigned segment, length;  // Of the whole segment.
  unsigned begin, end, stride;
  bool is_cut = false;
  unsigned horizon = 0;  // For pieces in order: the chunk has no entry from here on.
};

// What a group is given: nothing, a share of a whole segment, or of one that enters or leaves the
// chunk. One that does both counts as entering.
enum class Cut { kIdle, kNone, kEnters, kLeaves };

// One share of the work: a chunk of steps, and a tile of columns.
class Chunk {
  const Plan& plan_;

 public:
  const int index, tile, column;

  __device__ explicit Chunk(const Plan& plan) : Chunk(plan, share_of_warp(plan)) {}
  __device__ Chunk(const Plan& plan, unsigned share)
      : plan_(plan),
        index(share / plan.column_tiles),
        tile(share % plan.column_tiles),
        column(column_at(plan.groups.my_lane())) {}

  __device__ bool exists() const { return index < plan_.chunks; }
  __device__ bool has_column() const { return column < plan_.width; }
  __device__ int column_at(int tile_lane) const {
    return (tile * plan_.groups.lanes() + tile_lane) * plan_.vector_size;
  }

  // Calls `body(piece, cut, team)` in all lanes at once. The groups of a team share a segment: for
  // a long one, the whole warp. Idle groups and lanes past the last column get empty pieces.
  // With `kInOrder`, for a warp that is one group, all lanes get every piece, first to last.
  template <bool kInOrder = false, class Body>
  __device__ void for_each_piece(Body body) const {
    const auto starts_before = [&](int64_t s) { return plan_.offset(s) + s < start(); };
    unsigned first = last_that_holds<int64_t>(0, plan_.segments, starts_before);

    // Each lane looks at one segment.
    for (unsigned reached = ~0u; reached == ~0u; first += 32) {
      const int64_t segment = first + lane();
      const bool exists = segment < plan_.segments;
      const int my_begin = exists ? plan_.offset(segment) : 0;
      const int my_end = exists ? plan_.offset(segment + 1) : 0;
      const bool is_long = kInOrder || my_end - my_begin > kLongestShort;
      reached = __ballot_sync(~0u, exists && my_begin + segment < stop());
      const bool may_cut = my_end - my_begin > plan_.longest_whole;
      const unsigned mine =
          reached & __ballot_sync(~0u, (may_cut ? my_end - 1 : my_begin) + segment >= start());
      const unsigned longs = mine & __ballot_sync(~0u, is_long), shorts = mine & ~longs;

      const Groups teams = plan_.teams;
      for (int next = 0; !kInOrder && next < 32 && shorts >> next; next += teams.count()) {
        const unsigned i = next + teams.mine();
        const unsigned begin = __shfl_sync(~0u, my_begin, i), end = __shfl_sync(~0u, my_end, i);
        const bool is_idle = !(shorts >> i & 1);
        body(share(teams, first + i, end - begin, begin, is_idle ? 0 : end),
             is_idle ? Cut::kIdle : Cut::kNone, teams);
      }
      unsigned horizon = plan_.entries;
      if (kInOrder && reached != ~0u) {
        const int64_t my_last = may_cut ? min(int64_t{my_end}, stop() - segment) : my_end;
        horizon = __reduce_max_sync(~0u, mine >> lane() & 1 ? unsigned(my_last) : 0);
      }
      for (unsigned left = longs; left; left &= left - 1) {
        const unsigned i = __ffs(left) - 1;
        const int64_t begin = __shfl_sync(~0u, my_begin, i), end = __shfl_sync(~0u, my_end, i);
        const int64_t low = start() - (first + i), high = low + plan_.chunk_steps;
        const Cut cut = end - begin <= plan_.longest_whole ? Cut::kNone
                        : begin < low                      ? Cut::kEnters
                        : end > high                       ? Cut::kLeaves
                                                           : Cut::kNone;
        const unsigned from = max(begin, low), to = cut == Cut::kNone ? end : min(end, high);
        Piece piece = kInOrder ? Piece{first + i, unsigned(end - begin), from, to, 1}
                               : share(Groups::warp(), first + i, end - begin, from, to);
        piece.is_cut = cut != Cut::kNone;
        piece.horizon = horizon;
        body(piece, cut, Groups::warp());
      }
    }
  }

  // My group's entries of a cut segment, when all groups of the block take turns.
  __device__ Piece share_of_block(unsigned segment) const {
    const int64_t begin = plan_.offset(segment), end = plan_.offset(segment + 1);
    const int shift = plan_.groups.log2_lanes;
    return {segment, unsigned(end - begin),
            unsigned(max(begin, start() - segment)) + (threadIdx.x >> shift),
            unsigned(max(min(end, stop() - segment), int64_t{0})), blockDim.x >> shift};
  }

  // Sets to zero the rows of `out` before the first segment and after the last.
  template <class V>
  __device__ void clear_uncovered(const Matrix& out) const {
    const auto clear = [&](int64_t begin, int64_t end) {
      if (begin >= end) return;
      const Piece piece = share(Groups::warp(), 0, 0, begin, end);
      for (unsigned row = piece.begin; row < piece.end; row += piece.stride) {
        *reinterpret_cast<V*>(out.at<typename V::Element>(0, row, column)) = V{};
      }
    };
    const int64_t segments = plan_.segments;
    clear(start(), min(stop(), int64_t{plan_.offset(0)}));
    clear(max(start() - segments, int64_t{plan_.offset(segments)}),
          min(stop() - segments, int64_t{plan_.entries}));
  }

 private:
  // Work goes inwards from both ends. Where segments are sorted by length, the long ones, which
  // wait for bandwidth, then run beside the short ones, which wait for latency.
  __device__ static unsigned inwards(unsigned turn, unsigned count) {
    return turn % 2 ? count - 1 - turn / 2 : turn / 2;
  }

  __device__ static unsigned share_of_warp(const Plan& plan) {
    if (!plan.takes_tiles_in_turn) {
      return inwards(blockIdx.x, gridDim.x) * (kThreads / 32) + threadIdx.x / 32;
    }
    const unsigned warp = warp_index(), tile = warp / plan.chunks;
    if (tile >= plan.column_tiles) return warp;
    return inwards(warp % plan.chunks, plan.chunks) * plan.column_tiles + tile;
  }

  __device__ int64_t start() const { return index * plan_.chunk_steps; }
  __device__ int64_t stop() const { return start() + plan_.chunk_steps; }

  __device__ Piece share(Groups team, unsigned segment, unsigned length, unsigned begin,
                         unsigned end) const {
    const int shift = plan_.groups.log2_lanes;
    return {segment, length, begin + (team.my_lane() >> shift), has_column() ? end : 0,
            unsigned(team.lanes() >> shift)};
  }
};

}  // namespace pyg::reduction
