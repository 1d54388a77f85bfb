"""Stock PyG layers with inputs to run them on."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import HeteroLinear, HGTConv, RGCNConv

from cases import workloads


class Case(NamedTuple):
    layer: torch.nn.Module
    inputs: tuple[Any, ...]
    labels: Tensor | None = None
    """With them, a pass is a whole training step."""


class Graph(NamedTuple):
    edge_index: Tensor
    edge_type: Tensor
    nodes: int
    relations: int


def hetero_linear(workload: workloads.Workload, device: torch.device, dtype: torch.dtype) -> Case:
    """With a bias, and the rows in random order."""
    types = torch.repeat_interleave(torch.tensor(workload.sizes, device=device))
    types = types[torch.randperm(len(types), device=device)]
    x = torch.randn(len(types), workload.in_width, device=device, dtype=dtype, requires_grad=True)
    layer = HeteroLinear(workload.in_width, workload.out_width, len(workload.sizes))
    return Case(layer.to(device, dtype), (x, types))


def rgcn_conv(graph: Graph, device: torch.device, width: int = 128, aggr: str = "mean") -> Case:
    x = torch.randn(graph.nodes, width, device=device, requires_grad=True)
    layer = RGCNConv(width, width, graph.relations, aggr=aggr).to(device)
    return Case(layer, (x, graph.edge_index.to(device), graph.edge_type.to(device)))


class Classifier(torch.nn.Module):
    def __init__(self, width: int, classes: int, relations: int) -> None:
        super().__init__()
        self.first = RGCNConv(width, width, relations)
        self.second = RGCNConv(width, classes, relations)

    def forward(self, x: Tensor, *edges: Tensor) -> Tensor:
        return self.second(self.first(x, *edges).tanh(), *edges)


def classifier(graph: Graph, device: torch.device, width: int = 128, classes: int = 16) -> Case:
    labels = torch.randint(classes, (graph.nodes,), device=device)
    model = Classifier(width, classes, graph.relations).to(device)
    return Case(model, rgcn_conv(graph, device, width).inputs, labels)


def hgt_conv(device: torch.device, nodes: int = 1000, edges: int = 5000) -> Case:
    """16 node types and 128 edge types, each of this size."""
    node_types = [f"node{i}" for i in range(16)]
    edge_types = [(node_types[i // 8], f"to{i}", node_types[7 * i % 16]) for i in range(128)]
    xs = {key: torch.randn(nodes, 128, device=device, requires_grad=True) for key in node_types}
    edge_indices = {key: torch.randint(nodes, (2, edges), device=device) for key in edge_types}
    return Case(HGTConv(128, 128, (node_types, edge_types), heads=4).to(device), (xs, edge_indices))


def knowledge_graph(path: Path | None) -> Graph:
    return read_graph(path) if path else graph_like_fb15k237()


def read_graph(path: Path) -> Graph:
    """From tab-separated ids of head, relation and tail under one header line, maybe gzipped."""
    head, relation, tail = torch.from_numpy(np.loadtxt(path, np.int64, skiprows=1, ndmin=2)).T
    return _with_inverses(head, relation, tail, int(max(head.max(), tail.max())) + 1)


def graph_like_fb15k237() -> Graph:
    """Its sizes, and about its number of pairs: a relation of n edges links n / 3.75 nodes."""
    sizes, nodes = workloads.FB15K237_EDGES, workloads.FB15K237_NODES
    head, tail = (
        torch.cat([torch.randperm(nodes)[torch.randint(int(n / 3.75), (n,))] for n in sizes])
        for _ in range(2)
    )
    return _with_inverses(head, torch.repeat_interleave(torch.tensor(sizes)), tail, nodes)


def _with_inverses(head: Tensor, relation: Tensor, tail: Tensor, nodes: int) -> Graph:
    """Sorted by relation, which suits PyG."""
    relations = int(relation.max()) + 1
    edge_type, order = torch.cat([relation, relation + relations]).sort(stable=True)
    edge_index = torch.stack([torch.cat([head, tail]), torch.cat([tail, head])])
    return Graph(edge_index[:, order], edge_type, nodes, 2 * relations)
