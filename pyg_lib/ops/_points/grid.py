"""Clustering by the cells of a regular grid."""

import functools
import math

import torch
from torch import Tensor

from pyg_lib._runtime.checks import Sizes, check_device, check_numbers
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.ops._points.arguments import as_matrix

_OP = "grid_cluster"

Box = list[range]  # The cells on each axis, counted from `start`.


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Numbers the cells of a grid, with axis 0 running fastest, and finds each point's cell.

        cell = floor((pos - start) / size)
        count = floor((end - start) / size) + 1
        out = cell[:, 0] + count[0] * (cell[:, 1] + count[1] * (...))

    Args:
        pos: The points, [N, D] or [N].
        size: The sides of a cell, [D].
        start: The low corner of the grid, [D]. By default that of the points.
        end: Its high corner, likewise.

    Returns:
        The cells, [N]. Empty cells keep their numbers. The cells go on beyond the grid, where
        they have higher numbers than any within it.

    Raises:
        RuntimeError: If a `size` is not positive, the grid has 2⁶³ cells or more, or a point is not
            finite or so far off that its number would not fit int64.

    Examples:
        >>> pos = torch.tensor([[0.0, 0.0], [0.5, 0.5], [2.0, 0.0], [0.0, 1.0]])
        >>> grid_cluster(pos, size=torch.tensor([1.0, 1.0]))
        tensor([0, 0, 2, 3])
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
    grid, around = _boxes(*torch.stack([size.to(dtype), start, end, low, high]).cpu())
    offsets = torch.sub(axes, start.unsqueeze(1), out=axes if pos.is_cpu else None)
    cells = _floor_divide_(offsets, size.unsqueeze(1))
    if around is None:
        return _number(cells, grid)
    cells = cells.long()
    is_inside = torch.stack(
        [(at >= 0) & (at < axis.stop) for at, axis in zip(cells, grid, strict=True)]
    )
    return _number(cells, grid).where(is_inside.all(0), _volume(grid) + _number(cells, around))


def _number(cells: Tensor, box: Box) -> Tensor:
    """With axis 0 running fastest."""
    rows = [
        at.long() - axis.start if axis.start else at for at, axis in zip(cells, box, strict=True)
    ]
    ids = rows[-1].to(torch.int64, copy=True)
    for at, axis in zip(rows[-2::-1], box[-2::-1], strict=True):
        torch.add(at.long(), ids, alpha=_volume([axis]), out=ids)
    return ids


def _volume(box: Box) -> int:
    return math.prod(max(axis.stop - axis.start, 0) for axis in box)


def _boxes(
    size: Tensor, start: Tensor, end: Tensor, low: Tensor, high: Tensor
) -> tuple[Box, Box | None]:
    """The grid, and if points lie outside it, the cells from `low` to `high`. Both fit int64."""
    if not all(side > 0 for side in size.tolist()):
        raise RuntimeError(f"{_OP}: 'size' must be positive, but it is {size.tolist()}")
    last = _cell_of(end, start, size)
    if not math.prod(max(abs(cell + 1), 1) for cell in last) < 2**63:
        raise RuntimeError(
            f"{_OP}: the grid must be finite, with fewer than 2**63 cells, but it runs from "
            f"{start.tolist()} to {end.tolist()} with 'size' {size.tolist()}"
        )
    grid = [range(cell + 1) for cell in last]
    lowest, highest = _cell_of(low, start, size), _cell_of(high, start, size)
    if all(cell in axis for cell, axis in zip(lowest + highest, grid * 2, strict=True)):
        return grid, None
    around = [range(first, final + 1) for first, final in zip(lowest, highest, strict=True)]
    if not max(_volume(grid) + _volume(around), *map(abs, lowest + highest)) < 2**63:
        raise RuntimeError(
            f"{_OP}: 'pos' must be finite, and near enough to the grid for int64 to number its "
            f"cells, but it runs from {low.tolist()} to {high.tolist()}, and the grid from "
            f"{start.tolist()} to {end.tolist()} with 'size' {size.tolist()}"
        )
    return grid, around


def _cell_of(point: Tensor, start: Tensor, size: Tensor) -> list[int]:
    """For each axis. One that is not finite counts as 2**63, which no int64 holds."""
    if not point.is_floating_point():
        for at, origin in zip(point.tolist(), start.tolist(), strict=True):
            if not -(2**63) <= at - origin < 2**63:
                raise RuntimeError(
                    f"{_OP}: integer coordinates must differ from 'start' by less than 2**63, but "
                    f"{at} and {origin} do not"
                )
    cells = _floor_divide_(point - start, size).tolist()
    return [int(cell) if math.isfinite(cell) else 2**63 for cell in cells]


def _floor_divide_(offsets: Tensor, size: Tensor) -> Tensor:
    # Torch's own floors the exact quotient of floats, which would put 1.0 in cell 9 at size 0.1.
    if offsets.is_floating_point():
        return offsets.div_(size).floor_()
    return offsets.div_(size, rounding_mode="floor")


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
