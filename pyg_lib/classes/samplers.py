"""Samplers that hold on to their graph."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler.budget import sample_on_budgets
from pyg_lib._kernels.types.sampling import Options
from pyg_lib._runtime.counts import as_count
from pyg_lib.sampler import neighbor_sample
from pyg_lib.sampler._request import Counts, Request, Tensors
from pyg_lib.sampler._types import EdgeType


@dataclass(eq=False)
class NeighborSampler:
    """`neighbor_sample` on one graph, without replacement, with its arguments and errors.

    Examples:
        >>> rowptr, col = torch.tensor([0, 2, 3, 3]), torch.tensor([2, 1, 2])
        >>> sampler = NeighborSampler(rowptr, col, None, None, None)
        >>> sample = sampler.sample([-1], torch.tensor([1, 0]), None, True, "uniform", True)
        >>> sample[2], sample[4]  # Each node, and its subgraph.
        (tensor([1, 0, 2, 2, 1]), tensor([0, 1, 0, 1, 1]))
    """

    rowptr: Tensor
    col: Tensor
    edge_weight: Tensor | None
    node_time: Tensor | None
    edge_time: Tensor | None

    def sample(
        self,
        num_neighbors: list[int],
        seed_node: Tensor,
        seed_time: Tensor | None,
        disjoint: bool,
        temporal_strategy: str,
        return_edge_id: bool,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor, list[int], list[int]]:
        """Samples from the seeds `seed_node` [S].

        Returns:
            `(row, col, node_id, edge_id, batch, nodes_per_hop, edges_per_hop)`, as of
            `neighbor_sample`. But `node_id` is always a vector, and `batch` holds each node's
            subgraph.
        """
        row, col, nodes, edge_id, nodes_per_hop, edges_per_hop = neighbor_sample(
            self.rowptr, self.col, seed_node, num_neighbors, self.node_time, self.edge_time,
            seed_time, self.edge_weight, disjoint=disjoint, temporal_strategy=temporal_strategy,
            return_edge_id=return_edge_id,
        )  # fmt: skip
        batch, node_id = _split(nodes)
        return row, col, node_id, edge_id, batch, nodes_per_hop, edges_per_hop


@dataclass(eq=False)
class HeteroNeighborSampler:
    """Samples one typed graph, where what one node leaves of its fan-out goes to the others.

    It takes the arguments of `NeighborSampler` as dictionaries by type, with an edge type keyed as
    `"src__relation__dst"`, and runs in pure torch. Errors are those of `hetero_neighbor_sample`.

    Examples:
        At fan-out 3, two seeds of degree 1 and 5 get all their 6 edges:

        >>> key = "user__buys__item"
        >>> types = ["user", "item"], [("user", "buys", "item")]
        >>> graph = {key: torch.tensor([0, 1, 6])}, {key: torch.arange(6)}
        >>> sampler = HeteroNeighborSampler(*types, *graph, None, None, None)
        >>> seeds = {"user": torch.tensor([0, 1])}
        >>> row, *_ = sampler.sample({key: [3]}, seeds, None, False, "uniform", True)
        >>> row[key].bincount()
        tensor([1, 5])
    """

    node_types: list[str]
    edge_types: list[EdgeType]
    rowptr: Tensors
    col: Tensors
    edge_weight: Tensors | None
    node_time: Tensors | None
    edge_time: Tensors | None

    def sample(
        self,
        num_neighbors: Counts,
        seed_node: Tensors,
        seed_time: Tensors | None,
        disjoint: bool,
        temporal_strategy: str,
        return_edge_id: bool,
    ) -> tuple[Tensors, Tensors, Tensors, Tensors | None, Tensors, Counts, Counts]:
        """The results of `NeighborSampler.sample` by type. Edge counts start with a 0."""
        fanouts = {
            key: [as_count("HeteroNeighborSampler", "num_neighbors", fanout) for fanout in each]
            for key, each in num_neighbors.items()
        }
        options = Options(
            disjoint=disjoint, temporal_strategy=temporal_strategy, return_edge_id=return_edge_id
        )
        row, col, nodes, edge_id, nodes_per_hop, edges_per_hop = Request.typed(
            "HeteroNeighborSampler", list(self.node_types), self.edge_types, self.rowptr, self.col,
            seed_node, fanouts, self.node_time, self.edge_time, seed_time, self.edge_weight,
            *options,
        ).run(sample_on_budgets)  # fmt: skip
        batch, node_id = {}, {}
        for node_type in nodes:
            batch[node_type], node_id[node_type] = _split(nodes[node_type])
        edges_per_hop = {key: [0, *counts] for key, counts in edges_per_hop.items()}
        return row, col, node_id, edge_id, batch, nodes_per_hop, edges_per_hop


def _split(nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The subgraph and the id of each sampled node."""
    if nodes.dim() == 1:
        return torch.zeros_like(nodes), nodes
    return nodes[:, 0].contiguous(), nodes[:, 1].contiguous()
