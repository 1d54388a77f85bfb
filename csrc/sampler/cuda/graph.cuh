// A typed graph on the device: a table that points at the caller's vectors, so none is copied.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/export.h"
#include "sampler/cuda/arena.h"
#include "sampler/cuda/reals.cuh"
#include "sampler/cuda/weights.cuh"
#include "sampler/indices.h"

namespace pyg::sampler {

// Edges from the nodes of type `source`, which are expanded, to those of type `target`.
struct Relation {
  int32_t source, target;
  Indices rowptr, col, order;
  int64_t num_targets;
  Reals time;
  bool is_time_by_node;
  Reals weight;
  int64_t first_weight = 0, end_weight = 0;  // Among those of all relations.
  int32_t turn = 0;

  explicit Relation(ArgumentReader& reader)
      : source(reader.read<int32_t>()),
        target(reader.read<int32_t>()),
        rowptr(reader),
        col(reader),
        order(reader),
        num_targets(reader.read<int64_t>()),
        time(reader),
        is_time_by_node(reader.read<bool>()),
        weight(reader) {}

  // NaN for an edge to a node that has no time, which is thus in order with nothing.
  __device__ Instant time_of(int64_t edge) const {
    if (!is_time_by_node) return time[edge];
    const int64_t node = col[edge];
    if (is_outside(node, num_targets) || is_outside(node, time.size())) return {NAN, 0};
    return time[node];
  }
};

struct Shape {
  int32_t types, relations, hops;
  int64_t weights;

  explicit Shape(ArgumentReader& reader)
      : types(reader.read<int32_t>()),
        relations(reader.read<int32_t>()),
        hops(reader.read<int32_t>()),
        weights(reader.read<int64_t>()) {}
};

// Relations take turns in the order of their targets' types. So the edges that a hop follows into
// one type are consecutive, and one scan numbers the new nodes of all types.
struct Graph : Shape {
  Relation* table;
  int32_t* in_turn;  // The relation of each turn.
  int64_t* fanouts;  // [relations, hops].
  WeightTree tree;

  Graph(Shape shape, Arena& arena)
      : Shape(shape),
        table(arena.take<Relation>(relations)),
        in_turn(arena.take<int32_t>(relations)),
        fanouts(arena.take<int64_t>(int64_t{relations} * hops)),
        tree(weights, arena) {}

  __device__ int64_t fanout(int64_t relation, int hop) const {
    return fanouts[relation * hops + hop];
  }

  // Of the relations into a type or a later one.
  __device__ int64_t first_turn(int type) const {
    return partition_point(relations,
                           [&](int64_t turn) { return table[in_turn[turn]].target < type; });
  }

  __device__ Weights weights_of(const Relation& relation) const {
    return {tree, relation.weight, relation.first_weight};
  }
};

// Fills one height of the tree. A node across two relations is never read.
struct AddUpWeights {
  Graph graph;
  int height;

  __device__ int64_t count() const { return graph.tree.width(height); }

  __device__ void operator()(int64_t i) const {
    const int64_t leaf = i << WeightTree::kBits * height;
    const Relation& relation = graph.table[partition_point(
        graph.relations, [&](int64_t r) { return graph.table[r].end_weight <= leaf; })];
    if (leaf + WeightTree::leaves(height) > relation.end_weight) return;
    graph.weights_of(relation).add_up(leaf, height);
  }
};

}  // namespace pyg::sampler
