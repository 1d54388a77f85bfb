"""What a neighbour sampler takes and gives. A plain graph has one type of nodes and of edges."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.types import times
from pyg_lib._kernels.types.graph import Graph, Vector


@dataclass(frozen=True)
class Relation:
    """Edges from the nodes of type `source`, which are expanded, to those of type `target`."""

    source: str
    target: str
    graph: Graph
    fanouts: list[int]
    target_time: Vector | None = None
    edge_time: Vector | None = None
    weight: Vector | None = None
    order: Vector | None = None
    """The id of each edge in a `Joined` sample, if that is not its position."""

    @property
    def time(self) -> Vector | None:
        return self.target_time if self.edge_time is None else self.edge_time


class Options(NamedTuple):
    """The last six arguments of both neighbour sampling ops."""

    csc: bool = False
    replace: bool = False
    directed: bool = True
    disjoint: bool = False
    temporal_strategy: str = "uniform"
    return_edge_id: bool = True

    @property
    def latest(self) -> bool:
        return self.temporal_strategy == "last"


class TypedGraph(NamedTuple):
    """All that holds for every sample of a graph."""

    device: torch.device
    num_nodes: dict[str, int]
    """The limit on each type's ids."""
    relations: dict[str, Relation]
    options: Options
    dtype: torch.dtype = torch.int64
    """What the caller turns a `Sample` into. A backend may do that itself."""

    @property
    def hops(self) -> int:
        return next((len(relation.fanouts) for relation in self.relations.values()), 0)


class Seeds(NamedTuple):
    """Of one node type, with values that are yet to be checked."""

    ids: Vector
    time: Vector | None = None
    is_time_by_node: bool = False

    def bounds(self, ids: Tensor) -> Tensor | None:
        """The latest time that each seed may see, given the checked `ids`."""
        if self.time is None:
            return None
        bounds = self.time.of_nodes(ids) if self.is_time_by_node else self.time.values
        if bounds.is_floating_point() and (is_nan := bounds.isnan()).any():
            raise self.time.error(f"must not be NaN, but it is for the seed {int(ids[is_nan][0])}")
        return bounds


class Edges(NamedTuple):
    """The sampled edges of one type. `source` and `target` are positions among sampled nodes."""

    source: Tensor
    target: Tensor
    ids: Tensor
    per_hop: list[int]


class Sample(NamedTuple):
    """By type. Nodes are ids, or with `disjoint` the rows (subgraph, id)."""

    nodes: dict[str, Tensor]
    nodes_per_hop: dict[str, list[int]]
    edges: dict[str, Edges]


class Counts(NamedTuple):
    """Of each node type's seeds and hops, and of each relation's hops, in the graph's order."""

    nodes: list[list[int]]
    edges: list[list[int]]


class Rows(NamedTuple):
    """A number of rows for each node type and each edge type, in the graph's order."""

    nodes: list[int]
    edges: list[int]


class Joined(NamedTuple):
    """A sample with its types end to end, as `Batch` in sampler/_prepared.py describes it."""

    node_ids: Tensor
    subgraphs: Tensor | None
    edge_index: Tensor
    edge_ids: Tensor


def read_seeds(
    graph: TypedGraph, seeds: dict[str, Seeds]
) -> tuple[dict[str, Tensor], Tensor | None]:
    """The checked ids of every type, and the latest time of each subgraph, from `times.join`."""
    # Seeded types come first, since subgraphs are numbered in the order of the seeds.
    ids = {key: each.ids.node_ids(graph.num_nodes[key]) for key, each in seeds.items()}
    bounds = [part for key, each in seeds.items() if (part := each.bounds(ids[key])) is not None]
    none = torch.empty(0, dtype=torch.int64, device=graph.device)
    ids |= {key: none for key in graph.num_nodes if key not in ids}
    return ids, times.join(bounds) if bounds else None


def count_subgraphs(seeds: dict[str, Tensor], disjoint: bool) -> int:
    return max(sum(seed.numel() for seed in seeds.values()), 1) if disjoint else 1


def offsets_of(owner: Tensor, count: int) -> Tensor:
    """Where each of `count` owners starts in the ascending `owner`, and where the last ends."""
    return torch.searchsorted(owner, torch.arange(count + 1, device=owner.device))
