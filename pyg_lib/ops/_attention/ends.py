"""The ends of a flat graph's edges: each is a pair of a relation and a node."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, Schema
from pyg_lib.ops._aggregate.joined import join
from pyg_lib.ops._aggregate.tables import upload
from pyg_lib.ops._attention.orders import inverse_of
from pyg_lib.ops._graph.record import fetch, read_record


class Pairs(NamedTuple):
    """The last four vectors of a `PairIndex`, and the relation of each pair."""

    relation_ptr: Tensor
    node: Tensor
    node_ptr: Tensor
    node_order: Tensor
    relation: Tensor


def pairs_of(index: PairIndex) -> Pairs:
    return Pairs(*index[7:], index.relation())


class Ends:
    """Plans the pairs at the destinations, and on request those at the sources, within one wait."""

    def __init__(self, graph: FlatGraph, flipped: Schema) -> None:
        """`flipped` has inputs for outputs."""
        self.graph, self.edge_index = graph, join([*graph.edges, *graph.loops()], 1)
        self.flipped = FlatGraph(flipped, graph.output_rows, graph.input_rows, graph.edges)
        self.sources: PairIndex | None = None
        if 0 in (sum(graph.input_rows), sum(graph.output_rows)):
            graph.refuse_bad_ids()

    def plan(self, table: Tensor, counts_sources: bool, meanwhile: Callable[[], None]) -> PairIndex:
        """Of the destinations. What `meanwhile` queues runs while it waits for a GPU."""
        records: list[Tensor] = []

        def wait() -> None:
            arrived = fetch(join(records))
            meanwhile()
            records[:] = arrived().view(-1, 2)

        def room_for_destinations(record: Tensor) -> int:
            records.append(record)
            if counts_sources:  # That plan runs inside this one, and fetches the records of both.
                self._plan_sources(room_for_sources)
            else:
                wait()
            return self._room(records[0], self.graph)

        def room_for_sources(record: Tensor) -> int:
            records.append(record)
            wait()
            return self._room(records[1], self.flipped)

        return self.graph.group(self.edge_index, table, False, room_for_destinations)

    def most_sources(self) -> int:
        """Their pairs, or a bound if they were not counted."""
        if self.sources is None:
            return self.flipped.most_pairs()
        return self.sources.destination.shape[0]

    def from_sources(self, edges: SortedEdges) -> tuple[Pairs, SortedEdges]:
        """The pairs at the sources, and the planned `edges` as they lead from those. Pairs that
        were not counted get room for the most that there can be, so nothing waits again."""
        sources = self.sources or self._plan_sources(lambda _: self.most_sources())
        order = sources.by_pair(inverse_of(edges.edge_order))
        source = torch.empty_like(order).scatter_(0, order.long(), sources.pair)
        return pairs_of(sources), SortedEdges(
            edges.edge_order, edges.group_ptr, source, edges.group,
            sources.pair_ptr, order, edges.group.index_select(0, order),
        )  # fmt: skip

    def _plan_sources(self, room_for: Callable[[Tensor], int]) -> PairIndex:
        (table,) = upload([self.flipped.table()], self.edge_index)
        self.sources = self.flipped.group(self.edge_index.flip(0), table, False, room_for)
        return self.sources

    def _room(self, record: Tensor, of: FlatGraph) -> int:
        pairs = read_record(of.schema.op, record, self.graph.refuse_bad_ids)
        return of.most_pairs() if pairs is None else pairs
