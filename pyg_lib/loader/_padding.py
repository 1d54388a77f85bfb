"""Gives batches fixed shapes."""

import statistics
from collections.abc import Sequence
from itertools import chain
from operator import le
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib.loader._sample import Sample
from pyg_lib.loader._schema import Schema
from pyg_lib.sampler._prepared import Batch, Rows

_DEVIATIONS = 5
_MULTIPLE = 16  # Each type's rows then start aligned, whatever their dtype.
# Of a padding node, in one edge type. A sum at a hub could overflow float16, and then its gradient
# of 0 would give NaN.
_MOST_DEGREE = 32


class Room(NamedTuple):
    rows: Rows
    reserved: list[int]
    """The last rows of each node type. They are always padding, and the padding edges join them."""

    @classmethod
    def estimate(cls, schema: Schema, trials: Sequence[Rows]) -> "Room":
        edges = [
            0 if edge_type in schema.edgeless else _bound([trial.edges[i] for trial in trials])
            for i, edge_type in enumerate(schema.edge_types)
        ]
        nodes, reserved = [], []
        for i, (node_type, count) in enumerate(schema.num_nodes.items()):
            padding = [
                edges[j] - min((trial.edges[j] for trial in trials), default=0)
                for j, edge_type in enumerate(schema.edge_types)
                if node_type in edge_type[::2]
            ]
            reserved.append(_above(max(padding, default=0) / _MOST_DEGREE) if count else 0)
            nodes.append(_bound([trial.nodes[i] for trial in trials]) + reserved[i] if count else 0)
        return cls(Rows(nodes, edges), reserved)

    def admits(self, real: Rows) -> bool:
        nodes = map(sum, zip(real.nodes, self.reserved, strict=True))
        return all(map(le, chain(nodes, real.edges), chain(*self.rows)))


class Padding:
    """Pads all types at once. Its vectors run through the nodes, the edges and the edges' ends."""

    def __init__(self, schema: Schema, room: Room, device: torch.device) -> None:
        self._room = room
        nodes, edges = room.rows
        self._sections = [sum(nodes), sum(edges), 2 * sum(edges)]
        types = [*range(len(nodes) + len(edges))]
        types += [each for each in types[len(nodes) :] for _ in range(2)]
        lengths = [[*nodes, *edges][each] for each in types]
        self._type = torch.tensor(types).repeat_interleave(torch.tensor(lengths)).int().to(device)
        self._place = torch.cat([torch.arange(each) for each in lengths]).int().to(device)

        numbers = {key: i for i, key in enumerate(schema.num_nodes)}
        ends = [torch.empty(0, dtype=torch.int64)]
        for edge_type, count in zip(schema.edge_types, edges, strict=True):
            for i in map(numbers.__getitem__, edge_type[::2]):
                ends.append(nodes[i] - 1 - torch.arange(count) % max(room.reserved[i], 1))
        self._ends = torch.cat(ends).to(device)

    def apply(self, sample: Sample) -> tuple[Batch, Tensor, Tensor]:
        """The batch, and which of its nodes and edges are real. One that overflows stays whole."""
        # Padding follows the last hop, so whatever trims by these counts would go wrong.
        batch = sample.batch._replace(nodes_per_hop=[], edges_per_hop=[])
        if not self._room.admits(sample.real):
            ids = batch.node_ids, batch.edge_ids
            return batch, *(torch.ones_like(each, dtype=torch.bool) for each in ids)  # type: ignore[return-value]

        planner = kernels_on(self._type.device).planner
        counts = planner.constants([*sample.real.nodes, *sample.real.edges], self._type)
        is_real = self._place < counts.index_select(0, self._type)
        of_nodes, of_edges, of_ends = is_real.unsafe_split_with_sizes(self._sections)
        if batch.rows != self._room.rows:
            subgraphs = None if batch.subgraphs is None else _spread(batch.subgraphs, of_nodes)
            batch = Batch(
                _spread(batch.node_ids, of_nodes), subgraphs, _spread(batch.edge_index, of_ends),
                _spread(batch.edge_ids, of_edges), self._room.rows, [], [],
            )  # fmt: skip
        torch.where(of_ends, batch.edge_index, self._ends, out=batch.edge_index)
        return batch, of_nodes, of_edges


def _spread(values: Tensor, is_real: Tensor) -> Tensor:
    return values.new_zeros(len(is_real)).masked_scatter_(is_real, values)


def _bound(counts: list[int]) -> int:
    """That few batches exceed."""
    counts = counts or [0]
    return _above(max(statistics.fmean(counts) + _DEVIATIONS * statistics.pstdev(counts), *counts))


def _above(count: float) -> int:
    return (int(count) // _MULTIPLE + 1) * _MULTIPLE
