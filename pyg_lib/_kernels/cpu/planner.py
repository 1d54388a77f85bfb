"""Arranges edges on the CPU."""

import struct
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pyg_lib._kernels.native import planner as native

move_rows = partial(native.move_rows, "cpu")
group_by_destination = partial(native.group_by_destination, "cpu")
group_by_pair = partial(native.group_by_pair, "cpu")


def constants(values: Sequence[int], like: Tensor) -> Tensor:
    if not values:
        return torch.empty(0, dtype=torch.int32, device="cpu")
    packed = bytearray(struct.pack(f"{len(values)}i", *values))  # `torch.tensor` is far slower.
    return torch.frombuffer(packed, dtype=torch.int32)
