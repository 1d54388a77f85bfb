"""Lays the edge types of a heterogeneous batch out as one graph, and plans it."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import EdgeList
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import MOST_IDS, check_count
from pyg_lib._runtime.pick import picker
from pyg_lib.ops._aggregate.joined import join
from pyg_lib.ops._aggregate.normalize import normalized, self_loops
from pyg_lib.ops._aggregate.tables import upload
from pyg_lib.ops._graph.record import check_ends, fetch, read_record


class Normalization(NamedTuple):
    """Symmetric, within each relation."""

    loop_weight: float | None
    """Of the loop that each node is given, if any."""


class Schema:
    """What all batches share. Each relation leads from an input to an output, by their numbers."""

    def __init__(
        self,
        op: str,
        names: Sequence[object] = (),
        sources: Sequence[int] = (),
        destinations: Sequence[int] = (),
        normalization: Normalization | None = None,
        adds_loops: bool = False,
    ) -> None:
        self.op, self.names, self.normalization = op, names, normalization
        self.sources, self.destinations = sources, destinations
        self.of_sources, self.of_destinations = picker(sources), picker(destinations)
        needs_loops = normalization is not None and normalization.loop_weight is not None
        self.adds_loops = adds_loops or needs_loops


class FlatGraph(NamedTuple):
    schema: Schema
    input_rows: list[int]
    output_rows: list[int]
    edges: Sequence[Tensor] = ()
    """The `edge_index` of each relation."""
    edge_weights: Sequence[Tensor] = ()
    """Of all relations, or of none."""

    def table(self) -> list[int]:
        """The fields of each `EdgeList`. The caller uploads them, along with its own tables."""
        schema, lengths = self.schema, [edges.shape[1] for edges in self.edges]
        sources, destinations = (
            (pick([0, *accumulate(rows)]), pick(rows))
            for pick, rows in (
                (schema.of_sources, self.input_rows),
                (schema.of_destinations, self.output_rows),
            )
        )
        columns: list[Sequence[int]] = [range(len(lengths)), *sources, *destinations]
        if schema.adds_loops:  # As a second list of each relation.
            lengths += destinations[1]
            columns = [[*column, *column] for column in columns]
        most = max(sum(lengths), sum(self.input_rows), sum(self.output_rows))
        if most > MOST_IDS:
            check_count(schema.op, "the number of nodes and of edges", most, is_final=True)
        width = len(EdgeList._fields)
        table = [0] * (width * len(lengths))
        for field, column in enumerate((accumulate(lengths), *columns)):
            table[field::width] = column
        return table

    def plan(
        self, table: Tensor, like: Tensor, with_sources: bool, meanwhile: Callable[[], None]
    ) -> tuple[PairIndex, Tensor | None]:
        """With the edges' factors in its order, in the dtype of `like`.

        It waits for a GPU once. What `meanwhile` queues runs during that wait, and after it.
        """
        edge_index = join([*self.edges, *self.loops()], 1)
        if 0 in (sum(self.input_rows), sum(self.output_rows)):
            self.refuse_bad_ids()

        def room_for(record: Tensor) -> int:
            arrived = fetch(record)
            meanwhile()
            pairs = read_record(self.schema.op, arrived(), self.refuse_bad_ids)
            return self.most_pairs() if pairs is None else pairs

        factors = self._factors(edge_index, like)
        index = self.group(edge_index, table, with_sources, room_for)
        return index, None if factors is None else index.by_pair(factors)

    def group(
        self,
        edge_index: Tensor,
        table: Tensor,
        with_sources: bool,
        room_for: Callable[[Tensor], int],
    ) -> PairIndex:
        """The planner's `group_by_pair`, for all edges and then all loops."""
        lists, planner = table.view(-1, len(EdgeList._fields)), kernels_for(edge_index).planner
        counts = len(self.edges), sum(self.input_rows), sum(self.output_rows)
        return planner.group_by_pair(edge_index, lists, counts, with_sources, room_for)

    def most_pairs(self) -> int:
        rows = self.schema.of_destinations(self.output_rows)
        if self.schema.adds_loops:
            return sum(rows)
        return sum(map(min, rows, (edges.shape[1] for edges in self.edges)))

    def loops(self) -> Sequence[Tensor]:
        if not self.schema.adds_loops:
            return ()
        return self.schema.of_destinations([self_loops(n, self.edges[0]) for n in self.output_rows])

    def _factors(self, edge_index: Tensor, like: Tensor) -> Tensor | None:
        weight = join(self.edge_weights).to(like.dtype) if self.edge_weights else None
        if (normalization := self.schema.normalization) is None:
            return weight
        # Degrees count within a relation, so each gets nodes of its own.
        lengths = [edges.shape[1] for edges in self.edges]
        *firsts, total = accumulate(self.schema.of_destinations(self.output_rows), initial=0)
        first, length = upload([firsts, lengths], like)
        edges = sum(lengths)
        ids = edge_index[:, :edges] + first.repeat_interleave(length, output_size=edges)
        given = like.new_ones(edges) if weight is None else weight
        return normalized(ids, given, total, normalization.loop_weight, weight is not None)

    def refuse_bad_ids(self) -> None:
        schema = self.schema
        sizes = schema.of_sources(self.input_rows), schema.of_destinations(self.output_rows)
        for name, edges, *size in zip(schema.names, self.edges, *sizes, strict=True):
            check_ends(schema.op, f"the edges of {name}", edges, (size[0], size[1]))
