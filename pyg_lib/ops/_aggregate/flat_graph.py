"""Lays the edge types of a heterogeneous batch out as one graph, and plans it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import EdgeList
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import check_count
from pyg_lib.ops._aggregate.normalize import normalized, self_loops
from pyg_lib.ops._graph.record import check_ends, read_record


class Relation(NamedTuple):
    """Edges from the rows of an input to those of an output, each named by its position."""

    name: object
    source: int
    destination: int
    edge_index: Tensor
    edge_weight: Tensor | None


class Normalization(NamedTuple):
    """Symmetric, within each relation."""

    loop_weight: float | None
    """Of the loop that each node is given, if any."""


class FlatGraph(NamedTuple):
    op: str
    input_rows: list[int]
    output_rows: list[int]
    relations: list[Relation]
    """All have an `edge_weight`, or none."""
    normalization: Normalization | None

    def plan(self, like: Tensor, with_sources: bool) -> tuple[PairIndex, Tensor | None]:
        """With the edges' factors in its order, in the dtype of `like`. Waits for a GPU once."""
        planner = kernels_for(like).planner
        lists = list(enumerate(self.relations))
        if self.normalization is not None and self.normalization.loop_weight is not None:
            lists += self._loops()
        table = self._table(lists)
        edge_index = join([relation.edge_index for _, relation in lists], 1)
        counts = len(self.relations), sum(self.input_rows), sum(self.output_rows)
        most = max(edge_index.shape[1], *counts)
        check_count(self.op, "the number of nodes and of edges", most, is_final=True)
        if 0 in counts:
            self._refuse_bad_ids()

        def room_for(record: Tensor) -> int:
            pairs = read_record(self.op, record, self._refuse_bad_ids)
            return self._most_pairs(lists) if pairs is None else pairs

        factors = self._factors(edge_index, like)
        rows = planner.constants(table, like).view(-1, len(EdgeList._fields))
        index = planner.group_by_pair(edge_index, rows, counts, with_sources, room_for)
        return index, None if factors is None else index.by_pair(factors)

    def _most_pairs(self, lists: list[tuple[int, Relation]]) -> int:
        return sum(min(e.edge_index.shape[1], self.output_rows[e.destination]) for _, e in lists)

    def _loops(self) -> list[tuple[int, Relation]]:
        like = self.relations[0].edge_index
        loops = {n: self_loops(n, like) for n in set(self.output_rows)}
        return [
            (number, each._replace(edge_index=loops[self.output_rows[each.destination]]))
            for number, each in enumerate(self.relations)
        ]

    def _table(self, lists: list[tuple[int, Relation]]) -> list[int]:
        """The fields of an `EdgeList` for each."""
        sources, destinations = (
            list(zip(accumulate(rows, initial=0), rows, strict=False))
            for rows in (self.input_rows, self.output_rows)
        )
        table, end = list[int](), 0
        for number, (_, source, destination, edge_index, _) in lists:
            end += edge_index.shape[1]
            table += (end, number, *sources[source], *destinations[destination])
        return table

    def _factors(self, edge_index: Tensor, like: Tensor) -> Tensor | None:
        weights = [each.edge_weight for each in self.relations if each.edge_weight is not None]
        weight = join(weights, 0).to(like.dtype) if weights else None
        if self.normalization is None:
            return weight
        # Degrees count within a relation, so each gets nodes of its own.
        nodes = [self.output_rows[each.destination] for each in self.relations]
        lengths = [each.edge_index.shape[1] for each in self.relations]
        *firsts, total = accumulate(nodes, initial=0)
        first, length = kernels_for(like).planner.constants(firsts + lengths, like).view(2, -1)
        edges = sum(lengths)
        ids = edge_index[:, :edges] + first.repeat_interleave(length, output_size=edges)
        given = like.new_ones(edges) if weight is None else weight
        return normalized(ids, given, total, self.normalization.loop_weight, weight is not None)

    def _refuse_bad_ids(self) -> None:
        for each in self.relations:
            size = self.input_rows[each.source], self.output_rows[each.destination]
            check_ends(self.op, f"the edges of {each.name}", each.edge_index, size)


def join(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim)
