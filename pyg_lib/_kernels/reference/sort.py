"""Sorting rows by small keys."""

import torch
from torch import Tensor


def counting_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    """`ptr` and `order`, both int32: key k has the rows ``order[ptr[k]:ptr[k + 1]]``, rising.

    `keys` is contiguous, int32 or int64, and within [0, `num_keys`).
    """
    ordered, order = keys.sort(stable=True)
    each_key = torch.arange(num_keys + 1, dtype=keys.dtype, device=keys.device)
    return torch.searchsorted(ordered, each_key, out_int32=True), order.int()


def stable_sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The keys in rising order, and their rows. Equal keys keep their order."""
    ordered, order = keys.contiguous().sort(stable=True)
    return ordered, order
