"""Greedy matching on the CPU, one node at a time. `reference.matching` defines it."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader


def greedy_matching(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
    order = torch.randperm(len(rowptr) - 1, device="cpu")
    weights = None if weight is None else weight.double().contiguous()
    out = torch.empty_like(order)
    loader.load("cpu").greedy_matching(rowptr, col, weights, order, out)
    return out
