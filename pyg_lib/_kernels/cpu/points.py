"""Searches among points on the CPU. `reference.points` defines them."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.cpu._results import collect
from pyg_lib._kernels.types.own_row import OwnRow


def neighbors(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, r: float | None, own_row: OwnRow
) -> Tensor:
    search = x.contiguous(), y.contiguous(), ptr_x, ptr_y, k, -1.0 if r is None else r, own_row
    (pairs,) = collect(1, loader.load("cpu").neighbors, *search, torch.get_num_threads())
    return pairs.view(2, -1)


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, starts: Tensor) -> Tensor:
    out = ptr.new_empty(int(out_ptr[-1]))
    operands = x.contiguous(), ptr, out_ptr, starts, out
    loader.load("cpu").farthest_points(*operands, torch.get_num_threads())
    return out
