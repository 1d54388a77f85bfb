// The steps that number nodes: by their first entry, and not by which thread wins an atomic.
#pragma once

#include <cmath>
#include <cstdint>

#include "sampler/cuda/sample.cuh"

namespace pyg::sampler {

// Step i serves slot i and type i, as far as they exist. `seed_table` is in the order of the types.
struct Clear : Sample {
  int seeded_types;

  __device__ int64_t count() const { return max(num_slots(), int64_t{graph.types}); }

  __device__ void operator()(int64_t i) const {
    if (i < num_slots()) slots[i] = kFree;
    if (i < graph.types) {
      layer_start[i + 1] = seeds_before(i + 1);
      reported_nodes(i, 0) = seeds_before(i + 1) - seeds_before(i);
    }
    if (i > 0) return;
    *record = {{0, seeds}, false, -1, 0, 0, -1};
    *fault = kNoFault;
    layer_start[0] = 0;
    hop_start[0] = edge_start[0] = seeds;
  }

  __device__ int64_t seeds_before(int type) const {
    const int64_t i =
        partition_point(seeded_types, [&](int64_t i) { return seed_table[i].type < type; });
    return i < seeded_types ? seed_table[i].first_entry : seeds;
  }
};

// Every seed is a node, repeated or not.
struct ReadSeeds : Sample {
  int seeded_types;

  __device__ int64_t count() const { return seeds; }

  __device__ void operator()(int64_t entry) const {
    const auto has_begun = [&](int64_t i) { return seed_table[i].first_entry <= entry; };
    const Seeds& own = seed_table[partition_point(seeded_types, has_begun) - 1];
    const int64_t i = entry - own.first_entry, id = own.ids[i];
    const int64_t subgraph = disjoint ? own.first_subgraph + i : 0;
    bool is_bad = is_outside(id, own.num_nodes);
    if (own.time) {
      const int64_t at = own.is_time_by_node ? id : i;
      bounds[subgraph] = is_outside(at, own.time.size()) ? Instant{NAN, 0} : own.time[at];
      is_bad |= isnan(bounds[subgraph].nearest);
    }
    if (is_bad) record->has_bad_seed = true;
    node_keys[entry] = keying.key(is_bad ? 0 : id, subgraph);
    entries[entry] = {node_keys[entry], own.type, 0};
    nodes_before[entry] = entry;
  }
};

// Finds each entry's slot, and leaves the least entry there. A slot never changes its node, so a
// stale read of it does no harm.
struct Insert : Sample {
  int layer;

  __device__ int64_t first() const { return layer > 0 ? hop_start[layer - 1] : 0; }
  __device__ int64_t count() const { return hop_start[layer] - first(); }

  __device__ void operator()(int64_t i) const {
    const uint32_t entry = first() + i;
    const Entry own = entries[entry];
    for (uint32_t slot = home(own);; slot = slot + 1 < num_slots() ? slot + 1 : 0) {
      uint32_t holder = slots[slot];
      if (holder == kFree) holder = atomicCAS(slots + slot, kFree, entry);
      if (holder != kFree) {
        const Entry other = entries[holder];
        if (other.key != own.key || other.type != own.type) continue;
        if (entry < holder) atomicMin(slots + slot, entry);
      }
      slot_of[entry] = slot;
      return;
    }
  }

  __device__ uint32_t home(Entry entry) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    uint64_t hash = entry.key * kGoldenRatio + entry.type;
    hash = (hash ^ hash >> 32) * kGoldenRatio;
    return (hash >> 32) * num_slots() >> 32;
  }
};

// A scan of a hop's entries, which appends the nodes that they name first.
struct AppendNodes : Hop {
  __device__ int64_t count() const { return num_entries(); }

  __device__ uint32_t measure(int64_t i) const {
    const uint32_t entry = hop_start[hop] + i;
    return slots[slot_of[entry]] == entry;
  }

  __device__ void place(int64_t i, int64_t before, bool is_first) const {
    const int64_t entry = hop_start[hop] + i, node = nodes_in(hop, graph.types - 1).end() + before;
    nodes_before[entry] = node;
    if (is_first) node_keys[node] = entries[entry].key;
  }
};

// Notes what a hop has found. Step i serves turn i and type i, as far as they exist.
struct CloseHop : Hop {
  __device__ int64_t count() const { return max(graph.relations, graph.types); }

  __device__ void operator()(int64_t i) const {
    if (i < graph.relations) {
      edge_start[int64_t{hop} * graph.relations + i + 1] = entries_before(i + 1);
      reported_edges(graph.in_turn[i], hop) = entries_before(i + 1) - entries_before(i);
    }
    if (i < graph.types) {
      const int32_t end = nodes_before[entries_before(graph.first_turn(i + 1))];
      layer_start[int64_t{hop + 1} * graph.types + i + 1] = end;
      reported_nodes(i, hop + 1) = end - nodes_before[entries_before(graph.first_turn(i))];
    }
    if (i == 0 && *fault != kNoFault && record->relation < 0) report_fault();
  }

  __device__ int32_t entries_before(int64_t turn) const {
    return min(task_start[min(turn_start[turn], num_tasks())], hop_start[hop + 1]);
  }

  __device__ void report_fault() const {
    const Task task = tasks[*fault >> 32];
    record->relation = task.relation;
    record->node = keying.node(node_keys[task.node]);
    record->subgraph = keying.subgraph(node_keys[task.node]);
    if (const uint32_t entry = *fault) record->edge = edges[entry];
  }
};

}  // namespace pyg::sampler
