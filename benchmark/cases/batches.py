"""Random graphs with the schemas and sizes of public ones, and batches sampled from them.

`share` scales every count, for a CPU.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader

from cases import workloads

EdgeType = tuple[str, str, str]


class Batch(NamedTuple):
    nodes: dict[str, int]
    edges: dict[EdgeType, Tensor]
    seeds: tuple[str, int]
    """Their type and number. They come first."""
    hops: dict[str | EdgeType, dict[str, list[int]]] | None = None
    """Of each type, the counts that its loader gave."""


def with_reverses(nodes: dict[str, int], counts: dict[EdgeType, int], share: float) -> HeteroData:
    """Sources are uniform, and the destinations' degrees follow a power law."""
    graph = HeteroData()
    for name, count in nodes.items():
        graph[name].num_nodes = max(int(count * share), 8)
    for (source, name, destination), count in counts.items():
        edges, choices = int(count * share), graph[destination].num_nodes
        ranks = torch.rand(edges).pow_(2.5).mul_(choices).long().clamp_(max=choices - 1)
        ends = torch.randint(graph[source].num_nodes, (edges,)), torch.randperm(choices)[ranks]
        forth, back = torch.stack(ends), torch.stack(ends[::-1])
        if source == destination:
            forth = torch.cat([forth, back], 1)
        else:
            graph[destination, f"rev_{name}", source].edge_index = back
        graph[source, name, destination].edge_index = forth
    return graph


def sample(graph: HeteroData, kind: str, seeds: float, fan_outs: list[int]) -> Batch:
    count = max(int(seeds), 8)
    batch = next(
        iter(NeighborLoader(graph, fan_outs, input_nodes=kind, batch_size=count, shuffle=True))
    )
    hops = {
        key: {name: counts}
        for name in ("num_sampled_nodes", "num_sampled_edges")
        for key, counts in batch.collect(name).items()
    }
    return Batch(batch.num_nodes_dict, batch.edge_index_dict, (kind, count), hops)


def mag_graph(share: float) -> HeteroData:
    """ogbn-mag (Hu et al., 2020)."""
    nodes = dict(zip(["paper", "author", "institution", "field"], workloads.MAG_NODES, strict=True))
    counts = {
        ("author", "writes", "paper"): 7_145_660,
        ("author", "at", "institution"): 1_043_998,
        ("paper", "cites", "paper"): 5_416_271,
        ("paper", "about", "field"): 7_505_078,
    }
    return with_reverses(nodes, counts, share)


@functools.cache
def mag(share: float, seeds: int = 1024, fan_outs: tuple[int, ...] = (10, 10)) -> Batch:
    """Papers, with so many neighbours per edge type and hop."""
    return sample(mag_graph(share), "paper", seeds * share, list(fan_outs))


def database_graph(share: float) -> HeteroData:
    """In RelBench's manner: 5 tables of entities, 10 of facts, 19 keys."""
    entities = {f"entity{i}": n for i, n in enumerate([250_000, 50_000, 4_000, 40_000, 20_000])}
    facts = {f"fact{i}": 60_000 + 45_000 * i for i in range(10)}
    counts = {}
    for i, (table, rows) in enumerate(facts.items()):
        counts[table, "key", "entity0"] = rows
        if i < 9:
            counts[table, "key", f"entity{1 + (i + 1) % 4}"] = rows
    return with_reverses(entities | facts, counts, share)


@functools.cache
def database(share: float) -> Batch:
    return sample(database_graph(share), "entity0", 512 * share, [128, 64])


def arxiv(share: float) -> tuple[int, Tensor]:
    """All of ogbn-arxiv, with its reverse edges."""
    graph = with_reverses({"paper": 169_343}, {("paper", "cites", "paper"): 1_166_243}, share)
    return graph.num_nodes, graph["cites"].edge_index
