"""Searches among points on the CPU. `reference.points` defines them."""

import torch
from torch import Tensor

from pyg_lib import _native
from pyg_lib.cpu._results import Results


def neighbors(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, r: float | None, skip_same: bool
) -> Tensor:
    results = Results()
    search = x.contiguous(), y.contiguous(), ptr_x, ptr_y, k, -1.0 if r is None else r, skip_same
    _native.load("cpu").neighbors(results.add, *search, torch.get_num_threads())
    return results[0].view(2, -1)


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, starts: Tensor) -> Tensor:
    out = ptr.new_empty(int(out_ptr[-1]))
    operands = x.contiguous(), ptr, out_ptr, starts, out
    _native.load("cpu").farthest_points(*operands, torch.get_num_threads())
    return out
