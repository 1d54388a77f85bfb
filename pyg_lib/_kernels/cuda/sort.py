"""Sorting on CUDA. `reference.sort` defines it. A key out of range trips a device assertion."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.reference import sort as reference


def counting_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    ptr = keys.new_empty(num_keys + 1, dtype=torch.int32)
    order = torch.empty_like(keys, dtype=torch.int32)
    loader.call("cuda", "counting_sort", keys, ptr, order)
    return ptr, order


stable_sort = reference.stable_sort  # Torch's is a radix sort already.
