"""Checks points and offsets, and brings them into the form that the kernels take."""

import torch
from torch import Tensor

from pyg_lib._runtime.checks import check_count, check_numbers, check_offsets, shape_of


def as_matrix(op: str, name: str, points: Tensor) -> Tensor:
    """A vector holds points on a line."""
    points = points.unsqueeze(1) if points.dim() == 1 else points
    shape_of(op, name, points, ("points", "axes"))
    check_numbers(op, name, points)
    return points


def widen(op: str, name: str, points: Tensor) -> Tensor:
    """In the dtype that distances are measured in."""
    check_count(op, f"len({name})", len(points), is_final=True)
    is_narrow = points.is_floating_point() and points.dtype != torch.float64
    return points.detach().to(torch.float32 if is_narrow else torch.float64)


def read_offsets(op: str, name: str, ptr: Tensor, rows_name: str, rows: Tensor) -> Tensor:
    """`ptr` as contiguous int64, if it is non-decreasing from 0 to the number of `rows`."""
    ptr = ptr.long().contiguous()
    check_offsets(op, name, ptr, rows_name, len(rows))
    return ptr
