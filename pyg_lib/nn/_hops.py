"""Reads which rows and edges each hop added to a sampled batch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_lib.ops._aggregate.joined import join
from pyg_lib.ops._aggregate.tables import upload


class NeedsAllRows(Exception):
    """The text completes "All rows are needed, since"."""


class Hops(NamedTuple):
    """Of one edge type. Entry k counts what lies within k hops of the seeds."""

    edge_index: Tensor
    edges: list[int]
    sources: list[int]
    destinations: list[int]
    joins_two_types: bool


def read_hops(batch: Data | HeteroData) -> list[Hops]:
    """Waits for a GPU once: a transform may have changed the edges, and left the counts."""
    found = []
    for store in batch.edge_stores:
        name = store._key
        ends = (store, store) if name is None else (batch[name[0]], batch[name[-1]])
        edge_index, edges = store.get("edge_index"), _totals([0], store, "num_sampled_edges")
        if type(edge_index) is not Tensor:
            raise NeedsAllRows("the batch's edges are no plain edge_index")
        sources, destinations = (_totals([], end, "num_sampled_nodes") for end in ends)
        found.append(Hops(edge_index, edges, sources, destinations, ends[0] is not ends[1]))
    if found and not _follow_their_counts(found):
        raise NeedsAllRows("the batch's edges are not those that its num_sampled_edges count")
    return found


def _totals(before: list[int], store: Any, name: str) -> list[int]:
    if (counts := store.get(name)) is None:
        raise NeedsAllRows(f"the batch has no {name}")
    return [*before, *accumulate(map(int, counts))]


def _follow_their_counts(types: Sequence[Hops]) -> bool:
    """Whether each edge leads into the hop that it was sampled for, from at most one further."""
    lengths, source_ends, destination_starts, destination_ends = (list[int]() for _ in range(4))
    for edge_index, edges, sources, destinations, _ in types:
        if edge_index.shape != (2, edges[-1]) or not len(edges) == len(sources) == len(
            destinations
        ):
            return False
        lengths += (end - start for start, end in pairwise(edges))
        source_ends += sources[1:]
        destination_starts += [0, *destinations][:-2]
        destination_ends += destinations[:-1]
    source, destination = join([each.edge_index for each in types], 1)
    repeats, *bounds = upload([lengths, source_ends, destination_starts, destination_ends], source)
    hop = torch.repeat_interleave(repeats, output_size=len(source))
    source_end, start, end = (bound.index_select(0, hop) for bound in bounds)
    return bool(((source < source_end) & (start <= destination) & (destination < end)).all())
