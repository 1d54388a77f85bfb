// A sample as it grows on the device.
//
// An entry is a seed or a followed edge, and names a node. Entries lie by hop, turn and expanded
// node. A task is one relation's expansion of one node, and lasts for a hop. The sampled nodes lie
// by layer and type, where layer 0 has the seeds and layer h + 1 what hop h has found.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/export.h"
#include "sampler/cuda/arena.h"
#include "sampler/cuda/graph.cuh"
#include "sampler/cuda/launches.cuh"
#include "sampler/keying.h"
#include "sampler/urn.h"

namespace pyg::sampler {

constexpr int64_t kMostEntries = INT32_MAX - 1;

// A hop that does not fit follows nothing, and the host tries again with the room that it asks for.
struct Room {
  int64_t tasks, entries;
};

// All that the host learns, in int64. The size of each node type's layers follows, and then that of
// each relation's hops.
struct Record {
  Room needed;
  int64_t has_bad_seed;
  // Where the first bad value was met. `relation` is -1 if none was, and `edge` if none was drawn.
  int64_t relation, node, subgraph, edge;
};

// The seeds of one node type.
struct Seeds {
  int32_t type;
  Indices ids;
  int64_t num_nodes;
  Reals time;
  bool is_time_by_node;
  int64_t first_subgraph = 0, first_entry = 0;

  explicit Seeds(ArgumentReader& reader)
      : type(reader.read<int32_t>()),
        ids(reader),
        num_nodes(reader.read<int64_t>()),
        time(reader),
        is_time_by_node(reader.read<bool>()) {}
};

struct alignas(16) Entry {
  uint64_t key;
  int32_t type;
  int32_t source;  // The position of the expanded node within its type.
};

enum class Mode { kAll, kIndependent, kDistinct };

struct alignas(16) Task {
  Range range;  // The candidates.
  int32_t relation;
  int32_t node, source;  // Among all sampled nodes, and within its type.
  Mode mode;
};

// What decides the layout of a sample's memory.
struct Extent {
  Shape shape;
  int64_t seeds;
  bool disjoint;
  Room room;

  explicit Extent(ArgumentReader& reader)
      : shape(reader),
        seeds(reader.read<int64_t>()),
        disjoint(reader.read<bool>()),
        room{reader.read<int64_t>(), reader.read<int64_t>()} {}
};

struct Sample {
  static constexpr unsigned long long kNoFault = ~0ull;
  static constexpr uint32_t kFree = ~0u;

  Graph graph;
  int64_t seeds;
  bool disjoint;
  Room room;
  Keying keying;
  Record* record = nullptr;

  Seeds* seed_table;
  Instant* bounds;            // The latest time that each subgraph may see.
  unsigned long long* fault;  // The first task to meet a bad value, and below it the entry or 0.

  int32_t* hop_start;    // [hops + 1], among the entries.
  int32_t* edge_start;   // [hops * relations + 1], likewise, by turn.
  int32_t* layer_start;  // [(hops + 1) * types + 1], among the nodes.
  uint64_t* node_keys;

  int64_t* turn_start;  // [relations + 1], among the tasks.
  Task* tasks;
  int32_t* task_start;  // Among the entries.

  Entry* entries;
  int32_t* task_of;
  int64_t *draws, *edges;
  Gaps::Gap* gaps;
  uint32_t* slots;  // A hash table with the first entry of each node.
  uint32_t* slot_of;
  int32_t* nodes_before;  // For a node's first entry, that is its own number.

  ScanMemory scan;

  Sample(const Extent& extent, Arena graph_arena, Arena& arena)
      : graph(extent.shape, graph_arena),
        seeds(extent.seeds),
        disjoint(extent.disjoint),
        room(extent.room),
        keying(disjoint ? seeds : 1),
        seed_table(arena.take<Seeds>(graph.types)),
        bounds(arena.take<Instant>(disjoint ? seeds : 0)),
        fault(arena.take<unsigned long long>(1)),
        hop_start(arena.take<int32_t>(graph.hops + 1)),
        edge_start(arena.take<int32_t>(int64_t{graph.hops} * graph.relations + 1)),
        layer_start(arena.take<int32_t>(int64_t{graph.hops + 1} * graph.types + 1)),
        node_keys(arena.take<uint64_t>(room.entries)),
        turn_start(arena.take<int64_t>(graph.relations + 1)),
        tasks(arena.take<Task>(room.tasks)),
        task_start(arena.take<int32_t>(room.tasks + 1)),
        entries(arena.take<Entry>(room.entries)),
        task_of(arena.take<int32_t>(room.entries)),
        draws(arena.take<int64_t>(room.entries)),
        edges(arena.take<int64_t>(room.entries)),
        gaps(arena.take<Gaps::Gap>(graph.weights > 0 ? room.entries : 0)),
        slots(arena.take<uint32_t>(num_slots())),
        slot_of(arena.take<uint32_t>(room.entries)),
        nodes_before(arena.take<int32_t>(room.entries + 1)),
        scan{arena.take<uint32_t>(std::max({room.tasks, room.entries, int64_t{graph.relations}})),
             arena.take<int64_t>(kMostBlocks)} {}

  constexpr int64_t num_slots() const { return 2 * room.entries + 1; }

  __device__ Range nodes_in(int64_t layer, int type) const {
    const int32_t* const start = layer_start + layer * graph.types + type;
    return {start[0], start[1] - start[0]};
  }

  __device__ Range entries_in(int64_t hop, int turn) const {
    const int32_t* const start = edge_start + hop * graph.relations + turn;
    return {start[0], start[1] - start[0]};
  }

  // Of a node within its type.
  __device__ int64_t position_of(int64_t node, int type) const {
    for (int64_t layer = 0, before = 0;; ++layer) {
      const Range nodes = nodes_in(layer, type);
      if (node < nodes.end()) return before + node - nodes.start;
      before += nodes.count;
    }
  }

  __device__ int64_t& reported_nodes(int64_t type, int layer) const {
    return reinterpret_cast<int64_t*>(record + 1)[type * (graph.hops + 1) + layer];
  }
  __device__ int64_t& reported_edges(int64_t relation, int hop) const {
    return (&reported_nodes(graph.types, 0))[relation * graph.hops + hop];
  }
};

// What all steps of a hop share.
struct Hop : Sample {
  uint64_t random_key;
  bool replace;
  bool latest;  // Only the latest k edges in time are candidates.
  int hop;

  __device__ int64_t num_tasks() const {
    const int64_t wanted = turn_start[graph.relations];
    return wanted <= room.tasks ? wanted : 0;
  }
  __device__ int64_t num_entries() const { return hop_start[hop + 1] - hop_start[hop]; }

  __device__ Stream stream(const Task& task) const {
    return {random_key, stream_of(task.relation, task.source)};
  }
  __device__ int32_t quota(int64_t task) const { return task_start[task + 1] - task_start[task]; }

  // No edge is entry 0, since a seed comes before it.
  __device__ void refuse(uint64_t task, uint32_t entry = 0) const {
    atomicMin(fault, task << 32 | entry);
  }
};

}  // namespace pyg::sampler
