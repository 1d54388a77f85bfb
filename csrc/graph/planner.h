// Arranges edges for sums that gather. It is written once for both devices, over `Steps`:
//   Steps(like)                 on the device of a tensor;
//   for_each(count, step)       calls `step(i)` for each i below `count`, in any order;
//   add_up(values, count)       turns values into their running totals.
// The vectors are those of a `PairIndex`. No pass waits for the device: a bad id is noted in the
// record and replaced by 0, so that all later steps stay in bounds.
#pragma once

#include <algorithm>

#include "common/export.h"
#include "common/workspace.h"
#include "graph/steps.h"
#include "sort/counting_sort.h"

namespace pyg::graph {

// The edges in the order of their groups.
struct Grouped {
  Tensor edge_order, source, group;

  explicit Grouped(ArgumentReader& reader)
      : edge_order(reader.read<Tensor>()),
        source(reader.read<Tensor>()),
        group(reader.read<Tensor>()) {}
};

// The same in the order of their sources. All three may be absent.
struct BySource {
  Tensor ptr, order, group;

  explicit BySource(ArgumentReader& reader)
      : ptr(reader.read<Tensor>()), order(reader.read<Tensor>()), group(reader.read<Tensor>()) {}
};

inline int32_t* ints(Tensor vector) { return vector.data<int32_t>(); }

template <class Steps>
void sort_by_source(const Steps& steps, const Grouped& edges, const BySource& out) {
  if (!out.ptr) return;
  counting_sort(edges.source, out.ptr, out.order);
  steps.for_each(out.order.size(0), Take{ints(edges.group), ints(out.order), ints(out.group)});
}

// A group is a destination.
template <class Steps>
void group_by_destination(Tensor edge_index, int32_t num_src, Tensor ptr, Grouped out,
                          BySource by_source, Tensor record) {
  const Steps steps(record);
  const int64_t edges = edge_index.size(1);
  const Workspace source = Workspace::ints(record, edges),
                  destination = Workspace::ints(record, edges);
  const EdgeList all{int32_t(edges), 0, 0, num_src, 0, int32_t(ptr.size(0) - 1)};
  steps.for_each(1, Clear{record.data<Record>()});
  steps.for_each(edges, ReadEdges{{edge_index, 0},
                                  {edge_index, 1},
                                  {},
                                  1,
                                  all,
                                  nullptr,
                                  0,
                                  ints(source),
                                  ints(destination),
                                  nullptr,
                                  record.data<Record>()});
  counting_sort(destination, ptr, out.edge_order);
  steps.for_each(edges, TakeEnds{ints(source), ints(destination), ints(out.edge_order),
                                 ints(out.source), ints(out.group)});
  sort_by_source(steps, out, by_source);
}

// A group is a pair of a relation and a destination. The relations come from `edge_type`, or from
// `lists`, a table of `EdgeList`s. `edge_ptr` and `destination` are left for `list_pairs`.
template <class Steps>
void group_by_pair(Tensor edge_index, Tensor edge_type, Tensor lists, int32_t num_src,
                   int32_t num_dst, Grouped out, BySource by_source, Tensor edge_ptr,
                   Tensor destination, Tensor record) {
  const Steps steps(record);
  const int64_t edges = edge_index.size(1);
  const Workspace given_source = Workspace::ints(record, edges),
                  given_destination = Workspace::ints(record, edges),
                  relation = Workspace::ints(record, edges), first = Workspace::ints(record, edges),
                  second = Workspace::ints(record, edges),
                  unused = Workspace::ints(record, num_dst + 1);
  const EdgeList all{int32_t(edges), 0, 0, num_src, 0, num_dst};
  const int32_t relations = edge_ptr.size(0) - 1, list_count = lists ? lists.size(0) : 0;
  steps.for_each(1, Clear{record.data<Record>()});
  steps.for_each(edges, ReadEdges{{edge_index, 0},
                                  {edge_index, 1},
                                  StridedIds(edge_type),
                                  relations,
                                  all,
                                  lists.data<EdgeList>(),
                                  list_count,
                                  ints(given_source),
                                  ints(given_destination),
                                  ints(relation),
                                  record.data<Record>()});

  // Two stable sorts. One by both keys would cost in proportion to relations times nodes.
  counting_sort(given_destination, unused, first);
  steps.for_each(edges, Take{ints(relation), ints(first), ints(out.group)});
  counting_sort(out.group, edge_ptr, second);
  steps.for_each(edges, MarkPairs{ints(given_source), ints(given_destination), ints(relation),
                                  ints(first), ints(second), ints(out.edge_order), ints(out.source),
                                  ints(destination), ints(out.group)});
  steps.add_up(ints(out.group), edges);
  if (edges) steps.for_each(1, CountPairs{ints(out.group) + edges - 1, record.data<Record>()});
  sort_by_source(steps, out, by_source);
}

// There may be room for more pairs than the record counts. Those have no edges, and repeat the
// ends of the last pair: so they spoil no node or relation that was finite.
template <class Steps>
void list_pairs(Tensor pair, Tensor edge_ptr, Tensor edge_destination, Tensor record,
                Tensor pair_ptr, Tensor relation_ptr, Tensor destination, Tensor destination_ptr,
                Tensor destination_order) {
  const int32_t edges = pair.size(0), relations = edge_ptr.size(0) - 1, room = destination.size(0);
  Steps(record).for_each(
      std::max(edges, relations) + int64_t{1},
      ListPairs{edges, relations, room, ints(pair), ints(edge_ptr), ints(edge_destination),
                record.data<Record>(), ints(pair_ptr), ints(relation_ptr), ints(destination)});
  counting_sort(destination, destination_ptr, destination_order);
}

// `new_ptr` is `ptr` with some segments emptied.
template <class Steps>
void move_rows(Tensor rows, Tensor ptr, Tensor new_ptr, Tensor out) {
  const int32_t segments = ptr.size(0) - 1;
  Steps(out).for_each(rows.size(0),
                      MoveRows{segments, ints(rows), ints(ptr), ints(new_ptr), ints(out)});
}

}  // namespace pyg::graph
