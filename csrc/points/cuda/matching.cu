// Rounds of the greedy matching that `reference.matching` defines. A thread takes one edge, so hubs
// cost no more than other nodes. Edges compete through atomic maxima, which no order can change,
// and each step is a launch of its own, so none reads what another thread is writing.
#include <cstdint>

#include "common/cuda/launch.h"
#include "common/export.h"
#include "common/integer.h"

namespace pyg::points {
namespace {

constexpr int kThreads = 256;
constexpr int kRounds = 4;

using Bid = unsigned long long;

struct Problem {
  const int64_t *row, *col;
  const double* weight;
  const int64_t* turns;
  Bid *heaviest, *favourite, *earliest;  // The highest bids at each node.
  uint8_t *is_taken, *is_open;           // Of each node, and of each edge.
  int64_t* cluster;
  int64_t nodes, edges;
  int rounds_done;

  // It beats all bids of earlier rounds, which therefore need no clearing.
  __device__ Bid fresh(int64_t rank) const { return Bid(rounds_done) << 60 | rank; }

  // The bits of doubles without a sign increase with their values.
  __device__ Bid by_weight(int64_t edge) const { return __double_as_longlong(fabs(weight[edge])); }
  __device__ Bid by_position(int64_t edge) const { return fresh(weight ? edge + 1 : edges - edge); }
  __device__ Bid by_turn(int64_t node) const { return fresh(nodes - turns[node]); }
};

enum class Step { kWeigh, kChoose, kPropose, kJoin };

template <Step kStep>
__global__ void __launch_bounds__(kThreads) matching_kernel(const __grid_constant__ Problem p) {
  const int64_t edge = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const bool is_first_step = kStep == Step::kWeigh && p.rounds_done == 0;
  if (edge >= p.edges || !(is_first_step || p.is_open[edge])) return;
  const int64_t node = p.row[edge], other = p.col[edge];

  if constexpr (kStep == Step::kWeigh) {
    const bool is_open = node != other && !p.is_taken[node] && !p.is_taken[other] &&
                         (!p.weight || p.weight[edge] >= 0);
    p.is_open[edge] = is_open;
    if (is_open && p.weight) atomicMax(p.heaviest + node, p.by_weight(edge));
  } else if constexpr (kStep == Step::kChoose) {
    if (p.weight && p.by_weight(edge) != p.heaviest[node]) return;
    atomicMax(p.favourite + node, p.by_position(edge));
  } else if (p.favourite[node] == p.by_position(edge)) {
    const Bid turn = p.by_turn(node);
    if constexpr (kStep == Step::kPropose) {
      p.heaviest[node] = 0;  // A weight leaves no bits for the round.
      atomicMax(p.earliest + node, turn);
      atomicMax(p.earliest + other, turn);
    } else if (p.earliest[node] == turn && p.earliest[other] == turn) {
      p.is_taken[node] = p.is_taken[other] = true;
      p.cluster[node] = p.cluster[other] = min(node, other);
    }
  }
}

// The edges arrive checked, and `bids` [3, nodes] zeroed. `is_open` receives which edges could
// still be matched when the last round began.
void matching_rounds(Tensor row, Tensor col, Tensor weight, Tensor turns, Tensor bids,
                     Tensor is_taken, Tensor is_open, Tensor cluster) {
  const int64_t nodes = turns.size(0), edges = col.size(0);
  Problem problem{row.data<int64_t>(),
                  col.data<int64_t>(),
                  weight.data<double>(),
                  turns.data<int64_t>(),
                  bids.data<Bid>(),
                  bids.data<Bid>() + nodes,
                  bids.data<Bid>() + 2 * nodes,
                  is_taken.data<uint8_t>(),
                  is_open.data<uint8_t>(),
                  cluster.data<int64_t>(),
                  nodes,
                  edges,
                  0};
  void (*const steps[])(Problem) = {matching_kernel<Step::kWeigh>, matching_kernel<Step::kChoose>,
                                    matching_kernel<Step::kPropose>, matching_kernel<Step::kJoin>};
  const Device device(col.device());
  for (; problem.rounds_done < kRounds; ++problem.rounds_done) {
    for (const auto step : steps)
      device.launch(step, ceil_div(edges, kThreads), kThreads, 0, problem);
  }
}

}  // namespace
}  // namespace pyg::points

PYG_EXPORT(matching_rounds, pyg::points::matching_rounds)
