"""Blocks, diagonals and bases beside the dense matrices that they stand for, in both passes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from harness.op_case import OpCase, both_passes
from torch import Tensor

from cases import layers as layer_cases
from pyg_lib import nn, ops

# The number of blocks, and their side. The last two are those of PyG's and the paper's R-GCN.
BLOCKS = [(32, 1), (128, 1), (32, 4), (16, 8), (4, 32), (5, 100), (100, 5)]
BASES, WIDTH = 10, 16


def cases(device: torch.device, edges: Path | None) -> Iterator[OpCase]:
    graph = layer_cases.knowledge_graph(edges)
    size = graph.nodes, graph.nodes
    plan = ops.RelationPlan(graph.edge_index, graph.edge_type, graph.relations, size).to(device)
    for count, side in BLOCKS:
        x = torch.randn(graph.nodes, count * side, device=device, requires_grad=True)
        blocks = torch.randn(graph.relations, count, side, side, device=device)
        dense = torch.stack([torch.block_diag(*relation) for relation in blocks])
        ours, peer = (
            both_passes(partial(ops.relational_matmul, x, plan, weight, None, "mean"), (x, weight))
            for weight in (blocks.requires_grad_(), dense.requires_grad_())
        )
        yield OpCase(f"relational_matmul, {count} blocks of {side}", ours, {"dense": peer})

    layer = nn.RGCNConv(graph.nodes, WIDTH, graph.relations, BASES, root_weight=False, bias=False)
    layer.to(device)

    def with_all_matrices() -> Tensor:
        weight, ids = torch.tensordot(layer.comp, layer.weight, 1), torch.arange(graph.nodes)
        return ops.relational_matmul(ids.to(device), plan, weight, None, "mean")

    leaves = tuple(layer.parameters())
    yield OpCase(
        f"RGCNConv without features, {BASES} bases of width {WIDTH}",
        both_passes(partial(layer.forward, None, plan), leaves),
        {"dense": both_passes(with_all_matrices, leaves)},
    )
