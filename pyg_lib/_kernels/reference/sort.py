"""Sorting rows by small keys."""

import torch
from torch import Tensor


def counting_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    ordered, order = keys.sort(stable=True)
    each_key = torch.arange(num_keys + 1, dtype=keys.dtype, device=keys.device)
    return torch.searchsorted(ordered, each_key, out_int32=True), order.int()


def stable_sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    ordered, order = keys.contiguous().sort(stable=True)
    return ordered, order
