"""Arranges edges on CUDA."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.cpu import planner as cpu
from pyg_lib._kernels.native import planner as native

move_rows = partial(native.move_rows, "cuda")
group_by_destination = partial(native.group_by_destination, "cuda")
group_by_pair = partial(native.group_by_pair, "cuda")


def constants(values: Sequence[int], like: Tensor) -> Tensor:
    out = like.new_empty(len(values), dtype=torch.int32)
    loader.load("cuda").constants(out, cpu.constants(values, like))
    return out
