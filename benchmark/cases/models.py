"""Whole models, as PyG's users write them."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict, ModuleList
from torch_geometric import nn
from torch_geometric.data import HeteroData

from cases import batches, typed_attention
from cases.layers import Graph
from pyg_lib.nn import GroupedModuleDict, only_seeds

WIDTH = 128
Rows = dict[str, Tensor]


class Case(NamedTuple):
    model: Module
    inputs: tuple[Any, ...]
    seeds: tuple[str, int] | None = None
    """The only rows that the loss reads, if it does not read all."""
    hops: dict[Any, dict[str, list[int]]] | None = None


class OnlySeeds(Module):
    def __init__(self, model: Module, case: Case) -> None:
        super().__init__()
        self.model, self.batch = model, HeteroData(case.hops)
        self.batch.set_value_dict("edge_index", case.inputs[1])

    def forward(self, xs: Rows, _: Any) -> Rows:
        with only_seeds(self.model, self.batch):
            return self.model(xs, self.batch.edge_index_dict)


class Plain(Module):
    """For `to_hetero`."""

    def __init__(self) -> None:
        super().__init__()
        self.lower, self.upper = nn.SAGEConv(WIDTH, 256), nn.SAGEConv(256, 256)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.upper(self.lower(x, edge_index).relu(), edge_index)


class Attending(Plain):
    def __init__(self) -> None:
        super().__init__()
        self.lower, self.upper = (
            nn.GATConv((width, width), 64, heads=4, add_self_loops=False) for width in (WIDTH, 256)
        )


class PerEdgeType(Module):
    """A `HeteroConv` for each input width, of the layers that `make` gives for it."""

    def __init__(
        self, edge_types: Collection[batches.EdgeType], make: Callable[[int], Module], *widths: int
    ) -> None:
        super().__init__()
        self.convs = ModuleList(
            nn.HeteroConv({each: make(width) for each in edge_types}) for width in widths
        )

    def forward(self, xs: Rows, edges: dict[batches.EdgeType, Tensor]) -> Rows:
        for depth, conv in enumerate(self.convs):
            xs = conv(_relu(xs) if depth else xs, edges)
        return xs


class Sage(PerEdgeType):
    def __init__(self, edge_types: Collection[batches.EdgeType], aggr: str = "mean") -> None:
        super().__init__(edge_types, lambda width: nn.SAGEConv(width, WIDTH, aggr), WIDTH, WIDTH)


class Tables(Sage):
    """With an encoder and norms for each node type, and its own loops over them."""

    def __init__(self, batch: batches.Batch) -> None:
        super().__init__(batch.edges)
        self.encoders = ModuleDict({key: torch.nn.Linear(WIDTH, WIDTH) for key in batch.nodes})
        self.norms = ModuleList(
            ModuleDict({key: nn.LayerNorm(WIDTH, mode="node") for key in batch.nodes})
            for _ in self.convs
        )

    def group(self) -> None:
        self.encoders = GroupedModuleDict(self.encoders)  # type: ignore[arg-type]
        self.norms = ModuleList(map(GroupedModuleDict, self.norms))  # type: ignore[arg-type]

    def forward(self, xs: Rows, edges: dict[batches.EdgeType, Tensor]) -> Rows:
        xs = _each(self.encoders, xs)
        for conv, norms in zip(self.convs, self.norms, strict=True):
            xs = _relu(_each(norms, conv(xs, edges)))
        return xs


def _each(layers: Any, xs: Rows) -> Rows:
    if isinstance(layers, GroupedModuleDict):
        return layers(xs)
    return {key: layers[key](x) for key, x in xs.items()}


def _relu(xs: Rows) -> Rows:
    return {key: x.relu() for key, x in xs.items()}


def _sampled(batch: batches.Batch, model: Module) -> Case:
    xs = {key: torch.randn(rows, WIDTH) for key, rows in batch.nodes.items()}
    return Case(model, (xs, batch.edges), batch.seeds, batch.hops)


def mag_sage(share: float) -> Case:
    batch = batches.mag(share)
    return _sampled(batch, nn.to_hetero(Plain(), (list(batch.nodes), list(batch.edges))))


def mag_gat(share: float) -> Case:
    batch = batches.mag(share)
    return _sampled(batch, nn.to_hetero(Attending(), (list(batch.nodes), list(batch.edges))))


def mlperf_rgat(share: float) -> Case:
    """The layers of MLPerf's R-GAT, with narrower inputs and less fan-out."""
    batch = batches.mag(share, 512, (5, 5, 5))
    make = functools.partial(nn.GATConv, out_channels=128, heads=4, add_self_loops=False)
    return _sampled(batch, PerEdgeType(batch.edges, make, WIDTH, 512, 512))


def database_transformer(share: float) -> Case:
    batch = batches.database(share)
    make = functools.partial(nn.TransformerConv, out_channels=32, heads=4)
    return _sampled(batch, PerEdgeType(batch.edges, make, WIDTH, WIDTH))


def database_sage(share: float) -> Case:
    return _sampled(batches.database(share), Sage(batches.database(share).edges, "sum"))


def database_tables(share: float) -> Case:
    return _sampled(batches.database(share), Tables(batches.database(share)))


def knowledge_sage(graph: Graph, share: float) -> Case:
    """One node type, and an edge type for each relation. Fewer edges get fewer nodes too."""
    nodes = max(int(graph.nodes * share**0.5), 1)
    edge_index, kept = graph.edge_index % nodes, torch.rand(len(graph.edge_type)) < share
    edges = {
        ("node", f"to{relation}", "node"): edge_index[:, kept & (graph.edge_type == relation)]
        for relation in range(graph.relations)
    }
    return Case(Sage(edges), ({"node": torch.randn(nodes, WIDTH)}, edges))


def arxiv(kind: Callable[[int, int, int], Module], share: float) -> Case:
    nodes, edge_index = batches.arxiv(share)
    return Case(kind(256, 256, 3), (torch.randn(nodes, 256), edge_index))


def arxiv_attention(kind: Callable[..., Module], share: float) -> Case:
    nodes, edge_index = batches.arxiv(share)
    return Case(kind(256, 64, heads=4), (torch.randn(nodes, 256), edge_index))


def mag_hgt(share: float) -> Case:
    batch = batches.mag(share)
    metadata = list(batch.nodes), list(batch.edges)
    layers = (nn.HGTConv(width, 256, metadata, heads=4) for width in (WIDTH, 256))
    return _sampled(batch, typed_attention.TwoLayers(*layers))


def wordnet_rgat(share: float) -> Case:
    nodes, *graph = typed_attention.wordnet(share)
    layers = (nn.RGATConv(64, 16, num_relations=22, heads=4) for _ in range(2))
    return Case(typed_attention.TwoLayers(*layers), (torch.randn(nodes, 64), *graph))


def imdb_han(share: float) -> Case:
    nodes, edges = typed_attention.imdb(share)
    layer = nn.HANConv(3066, 128, (["movie"], list(edges)), heads=8, dropout=0.6)
    return Case(layer, ({"movie": torch.randn(nodes, 3066)}, edges))


def tiny(share: float) -> Case:
    """Where all the time is the host's."""
    edge_types = [("user", "buys", "item"), ("item", "sold_to", "user"), ("user", "knows", "user")]
    edges = {each: torch.randint(20, (2, 50)) for each in edge_types}
    return Case(Sage(edges), ({key: torch.randn(20, WIDTH) for key in ("user", "item")}, edges))


def cases(knowledge: Callable[[], Graph]) -> dict[str, Callable[[float], Case]]:
    return {
        "mag_sage": mag_sage,
        "mag_gat": mag_gat,
        "mlperf_rgat": mlperf_rgat,
        "database_transformer": database_transformer,
        "database_sage": database_sage,
        "database_tables": database_tables,
        "knowledge_sage": lambda share: knowledge_sage(knowledge(), share),
        "arxiv_sage": functools.partial(arxiv, nn.GraphSAGE),
        "arxiv_gcn": functools.partial(arxiv, nn.GCN),
        "arxiv_gat": functools.partial(arxiv_attention, nn.GATConv),
        "arxiv_gatv2": functools.partial(arxiv_attention, nn.GATv2Conv),
        "arxiv_transformer": functools.partial(arxiv_attention, nn.TransformerConv),
        "mag_hgt": mag_hgt,
        "wordnet_rgat": wordnet_rgat,
        "imdb_han": imdb_han,
        "tiny": tiny,
    }
