"""Checks points and offsets, and brings them into the form that the kernels take."""

import torch
from torch import Tensor

from pyg_lib._dtypes import FLOATS, INTEGERS
from pyg_lib.ops._checks import check_count, check_ids, shape_of


def check_real(op: str, name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOATS + INTEGERS:
        raise RuntimeError(f"{op}: '{name}' must hold real numbers, but it is {tensor.dtype}")


def check_device(op: str, name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    if tensor.device != first.device:
        raise RuntimeError(
            f"{op}: '{name}' must be with '{first_name}' on {first.device}, but it is on "
            f"{tensor.device}"
        )


def as_matrix(op: str, name: str, points: Tensor) -> Tensor:
    """A vector holds points on a line."""
    points = points.unsqueeze(1) if points.dim() == 1 else points
    shape_of(op, name, points, ("points", "axes"))
    check_real(op, name, points)
    return points


def widen(op: str, name: str, points: Tensor) -> Tensor:
    """In the dtype that distances are measured in."""
    check_count(op, f"len({name})", len(points), is_final=True)
    is_narrow = points.is_floating_point() and points.dtype != torch.float64
    return points.detach().to(torch.float32 if is_narrow else torch.float64)


def check_offsets(op: str, name: str, ptr: Tensor) -> None:
    if check_ids(op, name, ptr, ("segments + 1",))[0] == 0:
        raise RuntimeError(f"{op}: '{name}' must hold at least the offset 0, but it is empty")


def read_offsets(op: str, name: str, ptr: Tensor, rows_name: str, rows: Tensor) -> Tensor:
    """`ptr` as contiguous int64, if it rises from 0 to the number of `rows`."""
    ptr = ptr.long().contiguous()
    first, last = int(ptr[0]), int(ptr[-1])
    if first != 0 or last != len(rows):
        raise RuntimeError(
            f"{op}: '{name}' must run from 0 to the length of '{rows_name}' ({len(rows)}), but it "
            f"runs from {first} to {last}"
        )
    if (falls := ptr[1:] < ptr[:-1]).any():
        i = int(falls.nonzero()[0])
        raise RuntimeError(
            f"{op}: '{name}' must not fall, but {name}[{i}] is {ptr[i]} and {name}[{i + 1}] is "
            f"{ptr[i + 1]}"
        )
    return ptr
