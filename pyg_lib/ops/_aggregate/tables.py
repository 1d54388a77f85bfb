"""Brings short lists of integers to the device, in a way that a CUDA graph can capture."""

from collections.abc import Sequence

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for


def upload(tables: Sequence[Sequence[int]], like: Tensor) -> Sequence[Tensor]:
    """Each as an int32 vector on the device of `like`, in one launch."""
    values: list[int] = []
    for table in tables:
        values += table
    joined = kernels_for(like).planner.constants(values, like)
    return joined.unsafe_split_with_sizes(list(map(len, tables)))


def flags(values: Sequence[bool], like: Tensor) -> Tensor:
    """As a mask on the device of `like`."""
    return upload([list(map(int, values))], like)[0].bool()
