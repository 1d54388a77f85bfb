// The steps that choose a hop's edges, for all relations at once. They check the graph's values as
// they read them: a bad one is refused, and a harmless one stands in.
#pragma once

#include <cmath>
#include <cstdint>

#include "sampler/cuda/sample.cuh"

namespace pyg::sampler {

// A scan of the turns, which gives each a task for every node that it expands.
struct OpenHop : Hop {
  __device__ int64_t count() const { return graph.relations; }

  __device__ uint32_t measure(int64_t turn) const {
    const int relation = graph.in_turn[turn];
    return graph.fanout(relation, hop) ? nodes_in(hop, graph.table[relation].source).count : 0;
  }

  __device__ void place(int64_t turn, int64_t before, int64_t) const {
    turn_start[turn] = before;
    if (turn == count()) record->needed.tasks = max(record->needed.tasks, before);
  }
};

// A scan of the tasks, which finds their candidates and gives each an entry for every draw.
struct PlanTasks : Hop {
  __device__ int64_t count() const { return num_tasks(); }

  __device__ uint32_t measure(int64_t i) const {
    const int64_t turn =
        partition_point(graph.relations, [&](int64_t turn) { return turn_start[turn + 1] <= i; });
    const int32_t number = graph.in_turn[turn];
    const Relation& relation = graph.table[number];
    const int32_t node = nodes_in(hop, relation.source).start + i - turn_start[turn];
    const int64_t k = graph.fanout(number, hop);

    const Range range = candidates(i, relation, node_keys[node], k);
    const int64_t drawable = relation.weight ? count_positive(i, relation, range) : range.count;
    const Mode mode = k < 0 || drawable == 0 ? Mode::kAll
                      : replace              ? Mode::kIndependent
                      : k < drawable         ? Mode::kDistinct
                                             : Mode::kAll;
    tasks[i] = {range, number, node, int32_t(position_of(node, relation.source)), mode};
    return min(mode == Mode::kAll ? drawable : k, kMostEntries);
  }

  __device__ void place(int64_t i, int64_t before, int64_t size) const {
    const int64_t start = hop_start[hop] + before;
    task_start[i] = min(start, kMostEntries);
    if (start <= kMostEntries && kMostEntries < start + size) refuse(i);
    if (i < count()) return;
    record->needed.entries = max(record->needed.entries, start);
    hop_start[hop + 1] = start <= room.entries ? start : hop_start[hop];
  }

  __device__ Range candidates(int64_t task, const Relation& relation, uint64_t key,
                              int64_t k) const {
    const int64_t node = keying.node(key);
    if (is_outside(node, relation.rowptr.size() - 1)) return refuse(task), Range{};
    const int64_t start = relation.rowptr[node], end = relation.rowptr[node + 1];
    if (start < 0 || end < start || end > relation.col.size()) return refuse(task), Range{};
    if (!relation.time) return {start, end - start};

    if (!seems_in_order(relation, {start, end - start})) return refuse(task), Range{};
    const Instant bound = bounds[keying.subgraph(key)];
    const int64_t count = partition_point(
        end - start, [&](int64_t i) { return relation.time_of(start + i) <= bound; });
    return latest && 0 < k && k < count ? Range{start + count - k, k} : Range{start, count};
  }

  // A hub's times are only probed, or a draw would cost in proportion to its degree. `Follow` still
  // refuses every edge that is late.
  __device__ static bool seems_in_order(const Relation& relation, Range range) {
    constexpr int64_t kProbes = 128;
    const int64_t stride = ceil_div(range.count, kProbes);
    Instant later{INFINITY, 0};
    for (int64_t edge = range.end() - 1; edge >= range.start; edge -= stride) {
      const Instant time = relation.time_of(edge);
      if (!(time <= later)) return false;
      later = time;
    }
    return true;
  }

  __device__ int64_t count_positive(int64_t task, const Relation& relation, Range range) const {
    const double count = graph.weights_of(relation).sum(kCount, range);
    if (isnan(count)) return refuse(task), 0;
    return count;
  }
};

// Makes each entry's draw, as an offset into its task's candidates.
struct Draw : Hop {
  int64_t* out;

  __device__ int64_t count() const { return num_entries(); }

  __device__ void operator()(int64_t i) const {
    const int64_t entry = hop_start[hop] + i;
    const int64_t owner =
        partition_point(num_tasks(), [&](int64_t task) { return task_start[task + 1] <= entry; });
    task_of[entry] = owner;
    const Task task = tasks[owner];
    const int64_t number = entry - task_start[owner];
    if (!graph.table[task.relation].weight) {
      out[entry] = uniform(task, number, quota(owner));
    } else if (task.mode != Mode::kDistinct) {
      out[entry] = weighted(task, number, entry) - task.range.start;
    }
  }

  __device__ int64_t uniform(const Task& task, int64_t number, int64_t k) const {
    if (task.mode == Mode::kAll) return number;
    const Urn urn = task.mode == Mode::kDistinct
                        ? Urn::for_subset(stream(task), task.range.count, k)
                        : Urn::for_independent(stream(task), task.range.count);
    return urn.draw(number);
  }

  __device__ int64_t weighted(const Task& task, int64_t number, int64_t entry) const {
    const Weights weights = graph.weights_of(graph.table[task.relation]);
    if (task.mode == Mode::kAll) return weights.find(kCount, task.range, number);
    const Measure measure = weights.scale_for(task.range);
    const double share = Random(random_key, ~entry).unit();  // No task has this stream.
    return weights.find(measure, task.range, share * weights.sum(measure, task.range));
  }
};

// The draws that `Draw` leaves out, since each depends on those before it.
struct DrawSuccessively : Hop {
  int64_t* out;

  __device__ int64_t count() const { return num_entries() > 0 ? num_tasks() : 0; }

  __device__ void operator()(int64_t i) const {
    const Task task = tasks[i];
    const Relation& relation = graph.table[task.relation];
    if (task.mode != Mode::kDistinct || !relation.weight) return;
    Gaps left(graph.weights_of(relation), task.range, gaps + task_start[i]);
    Random random(random_key, stream(task).number);
    for (int64_t entry = task_start[i], end = task_start[i + 1]; entry < end; ++entry) {
      out[entry] = left.draw(random, entry + 1 == end) - task.range.start;
    }
  }
};

// One pass of a merge sort of each task's distinct draws, which come in sorted runs. Every draw
// counts those that precede it in the runs around its own. Common fan-outs need one pass.
struct Pass : Hop {
  static constexpr int kWayBits = 7;

  const int64_t* in;
  int run_bits;

  __device__ int64_t count() const { return num_entries(); }

  // Within its task.
  __device__ int64_t rank_of(int64_t entry, int64_t task) const {
    const int64_t own = entry - task_start[task];
    if (tasks[task].mode != Mode::kDistinct) return own;
    const int64_t* const values = in + task_start[task];
    const int64_t run = int64_t{1} << run_bits, value = values[own];
    const int64_t first = own & -(run << kWayBits);
    const int64_t last = min(first + (run << kWayBits), int64_t{quota(task)});
    int64_t rank = first;
    for (int64_t start = first; start < last; start += run) {
      rank += partition_point(min(run, last - start), [&](int64_t i) {
        return values[start + i] < value + (start + i < own);
      });
    }
    return rank;
  }
};

struct Merge : Pass {
  int64_t* out;

  __device__ void operator()(int64_t i) const {
    const int64_t entry = hop_start[hop] + i, task = task_of[entry];
    out[task_start[task] + rank_of(entry, task)] = in[entry];
  }
};

// The last pass, which turns the draws into edges and reads where they lead.
struct Follow : Pass {
  __device__ void operator()(int64_t i) const {
    const int64_t drawn = hop_start[hop] + i, owner = task_of[drawn];
    const Task task = tasks[owner];
    const Relation& relation = graph.table[task.relation];
    const int64_t rank = rank_of(drawn, owner), entry = task_start[owner] + rank;
    const bool is_from_urn = task.mode == Mode::kDistinct && !relation.weight;
    const int64_t edge = task.range.start + in[drawn] + (is_from_urn ? rank : 0);

    const int64_t subgraph = keying.subgraph(node_keys[task.node]);
    int64_t target = relation.col[edge];
    if (is_outside(target, relation.num_targets) ||
        (relation.time && !(relation.time_of(edge) <= bounds[subgraph]))) {
      refuse(owner, entry);
      target = 0;
    }
    edges[entry] = edge;
    entries[entry] = {keying.key(target, subgraph), relation.target, task.source};
  }
};

}  // namespace pyg::sampler
