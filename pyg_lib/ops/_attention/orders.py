"""Small steps on the orders of edges, in torch's own ops."""

import torch
from torch import Tensor


def find_runs(relation: Tensor, destination: Tensor) -> tuple[Tensor, Tensor]:
    """The offsets of the runs in which both stay the same, and the run of each edge."""
    begins = (relation != relation.roll(1)) | (destination != destination.roll(1))
    run = begins.cumsum(0, dtype=torch.int32) - begins[:1].int()
    return torch.searchsorted(run, positions_of(run, 1), out_int32=True), run


def take_numbers(numbers: Tensor, order: Tensor) -> Tensor:
    """For whole rows, torch would start a block of threads for each."""
    return numbers.T.index_select(1, order).T


def inverse_of(order: Tensor) -> Tensor:
    return order.scatter(0, order.long(), positions_of(order))


def positions_of(like: Tensor, more: int = 0) -> Tensor:
    return torch.arange(like.shape[0] + more, dtype=like.dtype, device=like.device)
