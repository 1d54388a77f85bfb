"""Greedy matching on CUDA. `reference.matching` defines it, and gives the same pairs."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader


def greedy_matching(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
    library, nodes = loader.load("cuda"), len(rowptr) - 1
    cluster = torch.arange(nodes, device=col.device)
    row = torch.repeat_interleave(rowptr.diff(), output_size=len(col))
    weight = None if weight is None else weight.double().contiguous()
    turns = torch.randperm(nodes, device=col.device)
    is_taken = torch.zeros_like(cluster, dtype=torch.uint8)
    # Every few rounds, the edges that are done drop out. The earliest proposal always holds.
    while len(col):
        bids, is_open = cluster.new_zeros(3, nodes), torch.empty_like(col, dtype=torch.uint8)
        library.matching_rounds(row, col, weight, turns, bids, is_taken, is_open, cluster)
        (left,) = is_open.nonzero(as_tuple=True)
        row, col, weight = row[left], col[left], None if weight is None else weight[left]
    return cluster
