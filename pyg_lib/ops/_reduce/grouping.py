"""How an index or offsets group one axis of a tensor: what all scatter and segment ops share."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.checks import (
    check_alike,
    check_count,
    check_device,
    check_ids,
    check_numbers,
    shape_of,
)
from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.modes import may_need_derivatives
from pyg_lib.ops._reduce import primitives as ops
from pyg_lib.ops._sort.ids import offsets_of

_unsafe_view = torch.ops.aten._unsafe_view.default


class Grouping:
    """Groups `rows` positions along `dim` into `size` slots, for tensors otherwise of `shape`."""

    def __init__(
        self,
        op: str,
        name: str,
        groups: Tensor,
        shape: Sequence[int],
        dim: int,
        rows: int,
        size: int,
    ) -> None:
        check_count(op, "dim_size", size)
        self.op, self.name, self.groups = op, name, groups
        self.before, self.after = shape[:dim], shape[dim + 1 :]
        self.dim, self.rows, self.size = dim, rows, size
        self.is_matrix = dim == 0 and len(shape) == 2

    def sum(self, src: Tensor) -> Tensor:
        return self._unfold(ops.total(self._fold(src), *self._arguments(False)))

    def mean(self, src: Tensor) -> Tensor:
        return self._unfold(ops.total(self._fold(src), *self._arguments(True)))

    def product(self, src: Tensor) -> Tensor:
        return self._unfold(ops.product(self._fold(src), *self._arguments(False)))

    def spread(self, values: Tensor) -> Tensor:
        """Each position's slot's value, or 0 where it has no slot."""
        return self._unfold(ops.spread(self._fold(values), *self._arguments(False)))

    def softmax(self, src: Tensor) -> Tensor:
        return self._unfold(ops.softmax(self._fold(src), *self._arguments(False)))

    def softmax_backward(self, out: Tensor, grad: Tensor) -> Tensor:
        return self._unfold(
            ops.softmax_backward(self._fold(out), self._fold(grad), *self._arguments(False))
        )

    def extreme(self, src: Tensor, is_max: bool) -> tuple[Tensor, Tensor]:
        """The values, and their first positions. An empty slot has 0 and `rows`."""
        x = self._fold(src)
        values, arg = ops.extreme(x.detach(), *self._arguments(is_max))
        if may_need_derivatives(x):
            if self.rows == 0:
                values = values + x.sum(-2, keepdim=True)
            else:
                values = x.gather(-2, arg.clamp(max=self.rows - 1)).masked_fill(arg == self.rows, 0)
        return self._unfold(values), self._unfold(arg)

    def extreme_value(self, src: Tensor, is_max: bool) -> Tensor:
        """Without the positions, which take two to four times as much memory."""
        if may_need_derivatives(src):
            return self.extreme(src, is_max)[0]
        return self._unfold(ops.extreme_value(self._fold(src), *self._arguments(is_max)))

    def peak(self, src: Tensor) -> Tensor:
        """What to subtract before `exp`: the largest value, or 0 in place of -inf and NaN."""
        peaks = ops.peak(self._fold(src.detach()), *self._arguments(False))
        return self._unfold(peaks.nan_to_num(0, torch.inf, 0))

    def lengths(self) -> Tensor:
        """Of the slots, in int64."""
        groups = self.groups
        if groups.dim() < 3:
            counts = torch.atleast_2d(groups).long().diff().unsqueeze(2)
        else:
            ones = torch.ones((), dtype=torch.int64, device=groups.device).expand_as(groups)
            counts = ops.total(ones, *self._arguments(False))
        before = self.before if counts.shape[0] != 1 else [1] * len(self.before)
        after = self.after if counts.shape[2] != 1 else [1] * len(self.after)
        return counts.view(*before, self.size, *after)

    def check_out(self, out: Tensor, src: Tensor, length: int) -> None:
        check_alike(self.op, "out", out, "src", src)
        if list(out.shape) != (shape := [*self.before, length, *self.after]):
            raise RuntimeError(
                f"{self.op}: 'out' must have shape {shape}, but it has shape {list(out.shape)}"
            )

    def _arguments(self, option: bool) -> tuple[Any, ...]:
        return self.groups, self.rows, self.size, option, self.op, self.name

    def _fold(self, tensor: Tensor) -> Tensor:
        """To [A, rows, K], without the first axis if that has one entry."""
        if self.is_matrix:
            return tensor
        copies, matrix = math.prod(self.before), (tensor.shape[self.dim], math.prod(self.after))
        return tensor.reshape(matrix if copies == 1 else (copies, *matrix))

    def _unfold(self, tensor: Tensor) -> Tensor:
        if self.is_matrix:
            return tensor
        # Autograd forbids changing a view of a custom op's result in some modes; this is no view.
        return _unsafe_view(tensor, [*self.before, tensor.shape[-2], *self.after])


def by_index(
    op: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Grouping:
    """A vector lies along `dim`. Any other index lines up with the leading axes."""
    dim = axis_of(op, src, dim)
    _check_groups(op, "index", index, src)
    aligned = index.view(*[1] * dim, index.shape[0]) if index.dim() == 1 else index
    groups = _fold_index(op, index, aligned, src.shape, dim)
    size = _count_slots(op, index, dim, out, dim_size)
    return Grouping(op, "index", groups, src.shape, dim, src.shape[dim], size)


def by_sorted_index(
    op: str, src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None
) -> Grouping:
    """Along the index's last axis."""
    grouping = by_index(op, src, index, _last_axis(op, "index", index), out, dim_size)
    if index.dim() == 1:  # Offsets spare the kernels a sort.
        grouping.groups = offsets_of(op, "index", grouping.groups.flatten(), grouping.size)
    return grouping


def from_index(op: str, values: Tensor, index: Tensor, name: str = "index") -> Grouping:
    """For values that are to be spread along the index's last axis."""
    dim = axis_of(op, values, _last_axis(op, name, index))
    _check_groups(op, name, index, values)
    rows = index.shape[-1] if index.dim() else 1
    shape = [*values.shape[:dim], rows, *values.shape[dim + 1 :]]
    return Grouping(
        op, name, _fold_index(op, index, index, shape, dim), shape, dim, rows, values.shape[dim]
    )


def by_offsets(
    op: str, name: str, src: Tensor, ptr: Tensor, dim: int, rows: int | None = None
) -> Grouping:
    """The leading axes of `ptr`, if it has any, line up with those of `src`."""
    dim = axis_of(op, src, dim)
    _check_groups(op, name, ptr, src)
    if ptr.dim() != 1:
        ptr = _fold_offsets(op, name, ptr, src.shape, dim)
    if ptr.shape[-1] == 0:
        ptr = ptr.new_zeros(*ptr.shape[:-1], 1)
    shape = src.shape
    return Grouping(
        op, name, ptr, shape, dim, shape[dim] if rows is None else rows, ptr.shape[-1] - 1
    )


def axis_of(op: str, src: Tensor, dim: int) -> int:
    check_numbers(op, "src", src)
    if not -src.dim() <= dim < src.dim():
        raise RuntimeError(
            f"{op}: 'src' must have an axis {dim}, but it has shape {list(src.shape)}"
        )
    return dim % src.dim()


def _last_axis(op: str, name: str, index: Tensor) -> int:
    return max(len(shape_of(op, name, index)) - 1, 0)


def _check_groups(op: str, name: str, groups: Tensor, src: Tensor) -> None:
    check_ids(op, name, groups)
    check_device(op, name, groups, "src", src)


def _broadcasts(sizes: Sequence[int], shape: Sequence[int]) -> bool:
    return len(sizes) <= len(shape) and all(
        a == b or a == 1 for a, b in zip(sizes, shape, strict=False)
    )


def _fold_index(op: str, given: Tensor, index: Tensor, shape: Sequence[int], dim: int) -> Tensor:
    """To [A or 1, rows, K or 1]. An axis that only repeats the index is dropped."""
    if not _broadcasts(index.shape, shape):
        raise RuntimeError(
            f"{op}: 'index' must broadcast to the shape {list(shape)} along axis {dim}, but it has "
            f"shape {list(given.shape)}"
        )
    index = index.view(*index.shape, *[1] * (len(shape) - index.dim()))
    for axis in range(len(shape)):
        if axis != dim and index.stride(axis) == 0 and index.shape[axis] > 1:
            index = index.narrow(axis, 0, 1)
    before, after = (
        shape[side] if math.prod(index.shape[side]) != 1 else index.shape[side]
        for side in (slice(dim), slice(dim + 1, None))
    )
    index = index.expand(*before, shape[dim], *after)
    return index.reshape(math.prod(before), shape[dim], math.prod(after))


def _fold_offsets(op: str, name: str, ptr: Tensor, shape: Sequence[int], dim: int) -> Tensor:
    """To [A, size + 1], or to a vector if all share it."""
    if ptr.dim() != dim + 1 or not _broadcasts(ptr.shape[:-1], shape):
        raise RuntimeError(
            f"{op}: '{name}' must hold offsets for axis {dim} of 'src' (shape {list(shape)}), "
            f"but it has shape {list(ptr.shape)}"
        )
    if math.prod(ptr.shape[:-1]) == 1:
        return ptr.flatten()
    return ptr.expand(*shape[:dim], ptr.shape[-1]).flatten(0, -2)


def _count_slots(op: str, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> int:
    if dim_size is not None:  # An `out` of another size is refused later.
        return as_count(op, "dim_size", dim_size)
    if out is not None:
        return out.shape[dim] if out.dim() > dim else 0
    return 0 if index.numel() == 0 else read_count(index.max().long() + 1)


def read_count(count: Tensor) -> int:
    """Synchronises a GPU. A negative count becomes 0, and its cause is refused later."""
    value: Any = count.clamp(min=0).item()
    torch._check(value >= 0)
    return value
