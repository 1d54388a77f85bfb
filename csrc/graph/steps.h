// What the planner does to each edge.
#pragma once

#include <cstdint>

#include "common/portable.h"
#include "common/strided_ids.h"

namespace pyg::graph {

// All that the host must learn about a graph.
struct Record {
  int32_t has_bad_id, pairs;
};

// The edges up to `end` share a relation and their node types. A flat graph lays those types end to
// end, so each has a first node and a count.
struct EdgeList {
  int32_t end, relation, first_source, sources, first_destination, destinations;
};

struct Clear {
  Record* record;

  PYG_PORTABLE void operator()(int64_t) const { *record = {}; }
};

// Checks an edge, and gives it the ids of the flat graph.
struct ReadEdges {
  StridedIds given_source, given_destination, given_relation;
  int32_t relations;
  EdgeList whole;  // For a graph without `lists`.
  const EdgeList* lists;
  int32_t list_count;
  int32_t *source, *destination, *relation;  // The last may be null.
  Record* record;

  PYG_PORTABLE void operator()(int64_t edge) const {
    const EdgeList list = list_count ? list_of(edge) : whole;
    source[edge] = checked(given_source[edge], list.first_source, list.sources);
    destination[edge] = checked(given_destination[edge], list.first_destination, list.destinations);
    if (!relation) return;
    relation[edge] = list_count ? list.relation : checked(given_relation[edge], 0, relations);
  }

  PYG_PORTABLE int32_t checked(int64_t id, int32_t first, int32_t count) const {
    if (uint64_t(id) < uint64_t(count)) return first + id;
    record->has_bad_id = 1;
    return 0;
  }

  PYG_PORTABLE EdgeList list_of(int64_t edge) const {
    int32_t low = 0;
    for (int32_t high = list_count - 1; low < high;) {
      const int32_t middle = low + (high - low) / 2;
      lists[middle].end <= edge ? low = middle + 1 : high = middle;
    }
    return lists[low];
  }
};

struct Take {
  const int32_t *values, *order;
  int32_t* out;

  PYG_PORTABLE void operator()(int64_t i) const { out[i] = values[order[i]]; }
};

struct TakeEnds {
  const int32_t *given_source, *given_destination, *order;
  int32_t *source, *destination;

  PYG_PORTABLE void operator()(int64_t i) const {
    const int32_t edge = order[i];
    source[i] = given_source[edge];
    destination[i] = given_destination[edge];
  }
};

// Puts an edge in its place after both sorts, and marks where each pair but the first begins.
struct MarkPairs {
  const int32_t *given_source, *given_destination, *relation, *first_order, *second_order;
  int32_t *edge_order, *source, *destination, *begins_pair;

  PYG_PORTABLE void operator()(int64_t i) const {
    const int32_t edge = first_order[second_order[i]];
    const int32_t previous = i ? first_order[second_order[i - 1]] : edge;
    edge_order[i] = edge;
    source[i] = given_source[edge];
    destination[i] = given_destination[edge];
    begins_pair[i] = relation[edge] != relation[previous] ||
                     given_destination[edge] != given_destination[previous];
  }
};

struct CountPairs {
  const int32_t* last_pair;
  Record* record;

  PYG_PORTABLE void operator()(int64_t) const { record->pairs = *last_pair + 1; }
};

// Step i serves edge i, spare pair i and relation i, as far as they exist.
struct ListPairs {
  int32_t edges, relations, room;
  const int32_t *pair, *edge_ptr, *edge_destination;
  const Record* record;
  int32_t *pair_ptr, *relation_ptr, *destination;

  PYG_PORTABLE void operator()(int64_t i) const {
    const int32_t pairs = record->pairs;
    if (i < edges && (i == 0 || pair[i] != pair[i - 1])) {
      pair_ptr[pair[i]] = i;
      destination[pair[i]] = edge_destination[i];
    }
    if (pairs <= i && i <= room) pair_ptr[i] = edges;
    if (pairs <= i && i < room) destination[i] = edge_destination[edges - 1];
    if (i <= relations) relation_ptr[i] = edge_ptr[i] < edges ? pair[edge_ptr[i]] : room;
  }
};

// A row of an emptied segment goes to the end.
struct MoveRows {
  int32_t segments;
  const int32_t *rows, *ptr, *new_ptr;
  int32_t* out;

  PYG_PORTABLE void operator()(int64_t i) const {
    const int32_t row = rows[i];
    int32_t low = 0;
    for (int32_t high = segments - 1; low < high;) {
      const int32_t middle = low + (high - low) / 2;
      ptr[middle + 1] <= row ? low = middle + 1 : high = middle;
    }
    const int32_t moved = row - ptr[low] + new_ptr[low];
    out[i] = moved < new_ptr[low + 1] ? moved : new_ptr[segments];
  }
};

}  // namespace pyg::graph
