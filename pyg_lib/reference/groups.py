"""Reductions over groups with torch's scatter kernels: any dtype, device and shape of index.

Values have the shape [A, rows, K], and results [A, size, K]. `groups` is an index
[A or 1, rows, K or 1], or offsets [A or 1, size + 1], which may leave out rows at both ends.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad


def total(x: Tensor, groups: Tensor, size: int, mean: bool) -> Tensor:
    """The sum or the mean. That of integers is rounded down, and that of no rows is 0."""
    slots = _Slots(groups, x.shape[1], size)
    if not mean:
        return slots.inner(slots.reduce(widened(x), "sum", 0)).to(x.dtype)
    is_float = x.is_floating_point()
    sums = slots.reduce(widened(x) if is_float else x.long(), "sum", 0)
    means = sums.div_(slots.lengths(), rounding_mode=None if is_float else "floor")
    return slots.inner(means).to(x.dtype)


def product(x: Tensor, groups: Tensor, size: int) -> Tensor:
    slots = _Slots(groups, x.shape[1], size)
    return slots.inner(slots.reduce(widened(x), "prod", 1)).to(x.dtype)


def spread(values: Tensor, groups: Tensor, rows: int, mean: bool) -> Tensor:
    """Each row's group's value, or 0 if it has none. With `mean`, divided by the group's length."""
    slots = _Slots(groups, rows, values.shape[1])
    values = slots.outer(values)
    return slots.take((widened(values) / slots.lengths()).to(values.dtype) if mean else values)


def extreme(x: Tensor, groups: Tensor, size: int, is_max: bool) -> tuple[Tensor, Tensor]:
    """The best value and its first row; 0 and the number of rows where there is none but NaN."""
    rows = x.shape[1]
    slots = _Slots(groups, rows, size)
    if x.is_floating_point():
        worst = -torch.inf if is_max else torch.inf
        numbers = x.nan_to_num(worst, torch.inf, -torch.inf)
    else:
        worst, numbers = torch.iinfo(x.dtype).min if is_max else torch.iinfo(x.dtype).max, x
    best = slots.reduce(numbers, "amax" if is_max else "amin", worst)
    each_row = torch.arange(rows, device=x.device).unsqueeze(1)
    arg = slots.reduce(each_row.where(x == slots.take(best), rows), "amin", rows)
    return slots.inner(best.masked_fill_(arg == rows, 0)), slots.inner(arg)


def peak(x: Tensor, groups: Tensor, size: int) -> Tensor:
    """The largest value, for groups that have rows and no NaN."""
    slots = _Slots(groups, x.shape[1], size)
    return slots.inner(slots.reduce(x, "amax", -torch.inf))


def softmax(x: Tensor, groups: Tensor, size: int) -> Tensor:
    """With offsets, a row that is alone in its group gets 1 whatever it is, and one in none 0."""
    slots, wide = _Slots(groups, x.shape[1], size), widened(x)
    powers = (wide - slots.take(slots.reduce(wide, "amax", -torch.inf))).exp_()
    out = powers.div_(slots.take(slots.reduce(powers, "sum", 0)))
    if slots.has_margins:
        out.masked_fill_(slots.take(slots.lengths() == 1), 1)
        out.masked_fill_((slots.index == 0) | (slots.index == size + 1), 0)
    return out.to(x.dtype).contiguous()


def widened(tensor: Tensor) -> Tensor:
    """In the dtype that sums are kept in."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


class _Slots:
    """Each row's slot. Offsets get a slot more at either end, for the rows that they leave out."""

    def __init__(self, groups: Tensor, rows: int, size: int) -> None:
        self.has_margins = groups.dim() == 2
        self.size = size + 2 * self.has_margins
        if self.has_margins:
            offsets = groups.long()
            starts = offsets.new_zeros(len(offsets), rows + 1)
            starts.scatter_add_(1, offsets, torch.ones_like(offsets))
            groups = starts[:, :rows].cumsum(1).unsqueeze(2)
        # On the CPU, torch's scatter kernel for wide rows takes only int64.
        self.index = groups if groups.dtype == torch.int32 and not groups.is_cpu else groups.long()

    def reduce(self, x: Tensor, how: str, start: float) -> Tensor:
        shape = x.shape[0], self.size, x.shape[2]
        # CUDA's atomics take whole words, so the storage must reach the end of the last one.
        out = x.new_full((math.prod(shape) + 3 // x.element_size(),), start).resize_(shape)
        # Torch has faster kernels for the first axis of a matrix, and for a vector.
        units = [axis for axis in (0, 2) if x.shape[axis] == 1]
        target, index, source = (t.squeeze(units) for t in (out, self.index.expand_as(x), x))
        dim = int(x.shape[0] != 1)
        if how == "sum":
            target.scatter_add_(dim, index, source)
        else:
            target.scatter_reduce_(dim, index, source, how)
        return out

    def take(self, values: Tensor) -> Tensor:
        if values.shape[0] == 1 and self.index.shape[0] == self.index.shape[2] == 1:
            return (
                values[0]
                .squeeze(1)
                .index_select(0, self.index.flatten())
                .view(1, self.index.shape[1], values.shape[2])
            )
        return values.gather(1, self.index.expand(values.shape[0], -1, values.shape[2]))

    def lengths(self) -> Tensor:
        """At least 1."""
        ones = torch.ones((), dtype=torch.int64, device=self.index.device)
        return self.reduce(ones.expand_as(self.index), "sum", 0).clamp_(min=1)

    def inner(self, values: Tensor) -> Tensor:
        return (
            values[:, 1:-1].clone(memory_format=torch.contiguous_format)
            if self.has_margins
            else values
        )

    def outer(self, values: Tensor) -> Tensor:
        return pad(values, (0, 0, 1, 1)) if self.has_margins else values
