"""Plans a flat graph by both ends of its edges: each end is a pair of a relation and a node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import EdgeList, SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, join
from pyg_lib.ops._attention.steps import _inverse
from pyg_lib.ops._graph.record import fetch, read_record


class Pairs(NamedTuple):
    """The last four vectors of a `PairIndex`."""

    relation_ptr: Tensor
    node: Tensor
    node_ptr: Tensor
    node_order: Tensor


class Ends(NamedTuple):
    sources: Pairs
    destinations: Pairs
    edges: SortedEdges
    """From the first pairs to the second."""


def plan_ends(
    graph: FlatGraph, flipped: FlatGraph, tables: Sequence[Tensor], meanwhile: Callable[[], None]
) -> Ends:
    """It waits for a GPU once, while what `meanwhile` queues runs. `flipped` has the same edge
    lists, with inputs for outputs."""
    edge_index, op = join([*graph.edges, *graph._loops()], 1), graph.schema.op
    relations, inputs, outputs = len(graph.edges), sum(graph.input_rows), sum(graph.output_rows)
    if 0 in (inputs, outputs):
        graph._refuse_bad_ids()
    group = kernels_for(edge_index).planner.group_by_pair
    lists, flipped_lists = (table.view(-1, len(EdgeList._fields)) for table in tables)
    records: list[Tensor] = []
    plans: list[PairIndex] = []

    def room(record: Tensor, of: FlatGraph) -> int:
        pairs = read_record(op, record, graph._refuse_bad_ids)
        return of._most_pairs() if pairs is None else pairs

    # The second plan runs inside the first one's wait, and fetches the records of both.
    def room_for_destinations(record: Tensor) -> int:
        records.append(record)
        counts = relations, outputs, inputs
        plans.append(group(edge_index.flip(0), flipped_lists, counts, False, room_for_sources))
        return room(records[0], graph)

    def room_for_sources(record: Tensor) -> int:
        arrived = fetch(torch.stack([*records, record]))
        meanwhile()
        records[:] = arrived()
        return room(records[1], flipped)

    index = group(edge_index, lists, (relations, inputs, outputs), False, room_for_destinations)
    (by_source,) = plans
    order = by_source.by_pair(_inverse(index.edge_order))
    source = torch.empty_like(order).scatter_(0, order.long(), by_source.pair)
    edges = SortedEdges(
        *(index.edge_order, index.pair_ptr, source, index.pair),
        *(by_source.pair_ptr, order, index.pair.index_select(0, order)),
    )
    return Ends(Pairs(*by_source[7:]), Pairs(*index[7:]), edges)
