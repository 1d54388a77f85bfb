"""Assembly of a plan that has been used before. Its floor is writing the values."""

from collections.abc import Iterator
from pathlib import Path

import torch
from harness.op_case import OpCase
from torch import Tensor
from torch.nn.functional import embedding_bag

from cases import layers as layer_cases
from pyg_lib import ops

WIDTH = 16


def cases(device: torch.device, edges: Path | None) -> Iterator[OpCase]:
    graph = layer_cases.knowledge_graph(edges)
    edge_index, edge_type = graph.edge_index.to(device), graph.edge_type.to(device)
    plan = ops.RelationPlan(edge_index, edge_type, graph.relations, (graph.nodes, graph.nodes))
    weight = torch.randn(graph.relations, WIDTH, WIDTH, device=device)

    # The peer too finds its pattern beforehand, and it leaves out the indices.
    keys, order = (edge_index[1] * graph.nodes + edge_index[0]).sort(stable=True)
    starts, relation = torch.searchsorted(keys, keys.unique_consecutive()), edge_type[order]

    def plain() -> Tensor:
        return embedding_bag(relation, weight.mT.flatten(1), starts, mode="sum")

    yield OpCase(
        f"assemble, {len(edge_type):,} edges, width {WIDTH}",
        lambda: ops.assemble(plan, weight),
        {"embedding_bag": plain},
        len(starts) * weight[0].nbytes,
    )
