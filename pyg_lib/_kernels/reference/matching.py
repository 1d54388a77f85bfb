"""Greedy matching."""

import torch
from torch import Tensor


def greedy_matching(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
    """In each round every free node proposes to its favourite free neighbour.

    A proposal holds if it comes first, in a random order, among those at both of its ends.
    """
    nodes = len(rowptr) - 1
    cluster = torch.arange(nodes, device=col.device)
    edges = torch.stack([cluster.repeat_interleave(rowptr.diff(), output_size=len(col)), col])
    if weight is not None:
        is_usable = weight >= 0
        edges = edges[:, is_usable][:, weight[is_usable].argsort(stable=True).flip(0)]
    edges = edges[:, edges[0] != edges[1]]
    turns = torch.randperm(nodes, device=col.device)
    is_free = torch.ones_like(cluster, dtype=torch.bool)

    def first_at_each_node(ends: Tensor, ranks: Tensor) -> Tensor:
        lowest = torch.empty_like(cluster)
        lowest.scatter_reduce_(0, ends.flatten(), ranks.flatten(), "amin", include_self=False)
        return lowest[ends] == ranks

    while count := edges.shape[1]:
        proposals = edges[:, first_at_each_node(edges[0], torch.arange(count, device=col.device))]
        pairs = proposals[
            :, first_at_each_node(proposals, turns[proposals[0]].expand(2, -1)).all(0)
        ]
        cluster[pairs] = pairs.amin(0)
        is_free[pairs] = False
        edges = edges[:, is_free[edges].all(0)]
    return cluster
