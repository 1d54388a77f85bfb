"""Sorting on CUDA. `reference.sort` defines it. A key out of range trips a device assertion."""

import torch
from torch import Tensor

from pyg_lib import _native
from pyg_lib.cuda._launch import launch


def counting_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    ptr = keys.new_empty(num_keys + 1, dtype=torch.int32)
    order = torch.empty_like(keys, dtype=torch.int32)
    launch(_native.load("cuda").counting_sort, keys, keys, ptr, order)
    return ptr, order
