"""Clustering by the cells of a regular grid."""

import functools
import math
from itertools import accumulate
from operator import mul

import torch
from torch import Tensor

from pyg_lib._dispatch import define_opaque
from pyg_lib.ops._checks import Sizes, check_device, check_numbers
from pyg_lib.ops._points.arguments import as_matrix

_OP = "grid_cluster"


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Numbers the cells of a grid, with axis 0 running fastest, and finds each point's cell.

    Args:
        pos: The points, [N, D] or [N]. They must be finite.
        size: The sides of a cell, [D].
        start: The low corner of the grid, [D]. By default that of the points.
        end: Its high corner, likewise.

    Returns:
        The cells, [N]. Empty cells keep their numbers, and points outside are not clamped.
    """
    return torch.ops.pyg.grid_cluster(pos, size, start, end)


@torch.no_grad()
def _grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    pos = _check(pos, size, start, end)
    if pos.numel() == 0:
        return pos.new_zeros(len(pos), dtype=torch.int64)
    given = [tensor.dtype for tensor in (pos, size, start, end) if tensor is not None]
    dtype = functools.reduce(torch.promote_types, given)
    dtype = torch.promote_types(dtype, torch.float32 if dtype.is_floating_point else torch.int64)
    # Torch's CPU kernels are slow along a short last axis, and so is a copy of `pos.T`.
    axes = (torch.stack(pos.unbind(1)) if pos.is_cpu else pos.T).to(dtype)
    low, high = (axes.amin(1), axes.amax(1)) if pos.is_cpu else axes.aminmax(dim=1)
    start = low if start is None else start.to(dtype)
    end = high if end is None else end.to(dtype)

    # On the host, in the points' dtype: the point at `end` must land in the last cell.
    counts = _count_cells(*torch.stack([size.to(dtype), start, end, low, high]).cpu())
    offsets = torch.sub(axes, start.unsqueeze(1), out=axes if pos.is_cpu else None)
    cells = offsets.div_(size.unsqueeze(1), rounding_mode="trunc")
    ids = cells[-1].to(torch.int64, copy=True)
    for axis in reversed(range(len(counts) - 1)):
        torch.add(cells[axis].long(), ids, alpha=counts[axis], out=ids)
    return ids


def _count_cells(size: Tensor, start: Tensor, end: Tensor, low: Tensor, high: Tensor) -> list[int]:
    """The cells on each axis, if int64 can number them and all points from `low` to `high`."""
    if not all(side > 0 for side in size.tolist()):
        raise RuntimeError(f"{_OP}: 'size' must be positive, but it is {size.tolist()}")
    counts = [last + 1 for last in _cell_of(end, start, size)]
    *strides, total = accumulate((max(abs(count), 1) for count in counts), mul, initial=1)
    if not total < 2**63:
        raise RuntimeError(
            f"{_OP}: the grid must be finite, with fewer than 2**63 cells, but it runs from "
            f"{start.tolist()} to {end.tolist()} with 'size' {size.tolist()}"
        )
    outermost = zip(_cell_of(low, start, size), _cell_of(high, start, size), strict=True)
    if not sum(map(mul, (max(map(abs, cells)) for cells in outermost), strides)) < 2**63:
        raise RuntimeError(
            f"{_OP}: 'pos' must be finite, and near enough to the grid for int64 to number its "
            f"cells, but it runs from {low.tolist()} to {high.tolist()}, and the grid from "
            f"{start.tolist()} to {end.tolist()} with 'size' {size.tolist()}"
        )
    return counts


def _cell_of(point: Tensor, start: Tensor, size: Tensor) -> list[int]:
    """For each axis. One that is not finite counts as 2**63, which no int64 holds."""
    if not point.is_floating_point():
        for at, origin in zip(point.tolist(), start.tolist(), strict=True):
            if not -(2**63) <= at - origin < 2**63:
                raise RuntimeError(
                    f"{_OP}: integer coordinates must differ from 'start' by less than 2**63, but "
                    f"{at} and {origin} do not"
                )
    cells = (point - start).div(size, rounding_mode="trunc").tolist()
    return [int(cell) if math.isfinite(cell) else 2**63 for cell in cells]


def _check(pos: Tensor, *vectors: Tensor | None) -> Tensor:
    pos, sizes = as_matrix(_OP, "pos", pos), Sizes(_OP)
    sizes["axes"] = pos.shape[1]
    for name, vector in zip(("size", "start", "end"), vectors, strict=False):
        if vector is not None:
            sizes.bind(name, vector, ("axes",))
            check_numbers(_OP, name, vector)
            check_device(_OP, name, vector, "pos", pos)
    return pos


def _shape(pos: Tensor, *vectors: Tensor | None) -> Tensor:
    return pos.new_empty(_check(pos, *vectors).shape[0], dtype=torch.int64)


define_opaque(
    "grid_cluster(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor",
    _grid_cluster,
    _shape,
)
