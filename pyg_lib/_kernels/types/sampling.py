"""What a neighbour sampler takes and gives. A plain graph has one type of nodes and of edges."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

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


def count_subgraphs(seeds: dict[str, Tensor], disjoint: bool) -> int:
    return max(sum(seed.numel() for seed in seeds.values()), 1) if disjoint else 1


def offsets_of(owner: Tensor, count: int) -> Tensor:
    """Where each of `count` owners starts in the ascending `owner`, and where the last ends."""
    return torch.searchsorted(owner, torch.arange(count + 1, device=owner.device))
