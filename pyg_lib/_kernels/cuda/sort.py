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


def checked_ids(label: str, ids: Tensor, count: int, rising: bool) -> Tensor:
    """A copy in int32. An id that is out of range, or falls, trips a device assertion."""
    out = torch.empty_like(ids, dtype=torch.int32)
    loader.load("cuda").checked_ids(label, ids, count, rising, out)
    return out


stable_sort = reference.stable_sort  # Torch's is a radix sort already.
