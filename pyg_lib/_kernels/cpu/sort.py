"""Sorting on the CPU. `reference.sort` defines it."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.reference import sort as reference


def counting_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    ptr = keys.new_empty(num_keys + 1, dtype=torch.int32)
    order = torch.empty_like(keys, dtype=torch.int32)
    loader.load("cpu").counting_sort(keys, ptr, order)
    return ptr, order


def stable_sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    ordered, order = keys.new_empty(keys.shape), keys.new_empty(keys.shape, dtype=torch.int64)
    if loader.load("cpu").radix_sort(keys.contiguous(), ordered, order, torch.get_num_threads()):
        return ordered, order
    return reference.stable_sort(keys)
