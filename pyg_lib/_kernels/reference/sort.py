"""Sorting rows by small keys."""

from torch import Tensor

from pyg_lib._kernels.reference.ids import search_offsets


def counting_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    ordered, order = keys.sort(stable=True)
    return search_offsets(ordered, num_keys), order.int()


def stable_sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    ordered, order = keys.contiguous().sort(stable=True)
    return ordered, order
