"""Gives batches fixed shapes."""

import copy
import functools
import random
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, repeat
from operator import le
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler

from pyg_lib._kernels.backend import kernels_on
from pyg_lib.loader._sample import Sample
from pyg_lib.loader._schema import Schema
from pyg_lib.sampler._prepared import Batch, Rows

_TRIALS = 64
_DEVIATIONS = 7  # Counts have long tails: with 5, one batch of a database in 60 overflows.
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
            0
            if schema.num_edges.get(edge_type) == 0
            else _bound([trial.edges[i] for trial in trials])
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


def trial_seeds(op: str, loader: DataLoader[Any]) -> list[Sequence[int]]:
    """Of full batches like those of an epoch. They come from a copy of the loader's sampler."""
    seeds, size = range(len(loader.dataset)), loader.batch_size  # type: ignore[arg-type]
    if not seeds or loader.batch_sampler is None:
        return []
    if size is not None and (isinstance(loader.sampler, SequentialSampler) or len(seeds) <= size):
        last = max(len(seeds) - size, 0)
        return [seeds[i * last // (_TRIALS - 1) :][:size] for i in range(_TRIALS)]
    try:
        batches = copy.deepcopy(loader.batch_sampler)
    except TypeError as error:
        raise TypeError(
            f"{op}: 'pad' tries out a copy of 'sampler' or 'batch_sampler', but there is none: "
            f"{error}. Pass a list or a Sampler"
        ) from None
    trials = list(islice(chain.from_iterable(repeat(batches, _TRIALS)), _TRIALS))
    return [each for each in trials if size is None or len(each) == max(map(len, trials))]


@contextmanager
def keeping_generators() -> Iterator[None]:
    """So that trials leave the epochs as they would be without them."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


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
            all_true = functools.partial(torch.ones_like, dtype=torch.bool)
            return batch, all_true(batch.node_ids), all_true(batch.edge_ids)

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
