"""Sorting on the CPU. `reference.sort` defines it."""

import torch
from torch import Tensor

from pyg_lib import _native


def counting_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    ptr = keys.new_empty(num_keys + 1, dtype=torch.int32)
    order = torch.empty_like(keys, dtype=torch.int32)
    _native.load("cpu").counting_sort(keys, ptr, order)
    return ptr, order
