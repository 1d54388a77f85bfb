"""Reductions over groups with torch's scatter kernels: any dtype, device and shape of index.

Values have the shape [A, rows, K], and results [A, size, K]. `groups` is an index
[A or 1, rows, K or 1], or offsets [A or 1, size + 1], which may leave out rows at both ends.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_lib._kernels.reference import scan
from pyg_lib._runtime.dtypes import widened

# Scattering adds a slot's rows one after another, and float32 stops counting at 2**24. So sums and
# products of more rows than this are kept in float64, of which this many elements exist at a time.
_MOST_FLOAT32_ROWS = 1 << 10
_BATCH_ELEMENTS = 1 << 24

MOST_ATOMIC_FACTORS = 1 << 10
"""A GPU multiplies into a slot by trying until it wins, which takes the square of its rows."""


def total(x: Tensor, groups: Tensor, size: int, mean: bool) -> Tensor:
    slots = _Slots(groups, x.shape[1], size)
    if not mean:
        out = slots.accumulate(x, "sum", 0)
    elif x.is_floating_point():
        out = slots.accumulate(x, "sum", 0).div_(slots.lengths())
    else:  # Their sum may not fit int64, but those of their quotients and remainders do.
        lengths = slots.lengths()
        divisors = slots.take(lengths)
        out = (
            slots.reduce(x // divisors, "sum", 0) + slots.reduce(x % divisors, "sum", 0) // lengths
        )
    return slots.inner(out).to(x.dtype)


def product(x: Tensor, groups: Tensor, size: int) -> Tensor:
    slots = _Slots(groups, x.shape[1], size)
    is_short = x.shape[1] <= MOST_ATOMIC_FACTORS
    if x.is_cpu or (is_short and not torch.are_deterministic_algorithms_enabled()):
        out = slots.accumulate(x, "prod", 1)
    else:
        out = scan.product(x.to(_accumulator_for(x)), slots.index, slots.size)
    return slots.inner(out).to(x.dtype)


def spread(values: Tensor, groups: Tensor, rows: int, mean: bool) -> Tensor:
    slots = _Slots(groups, rows, values.shape[1])
    values = slots.outer(values)
    return slots.take((widened(values) / slots.lengths()).to(values.dtype) if mean else values)


def extreme(x: Tensor, groups: Tensor, size: int, is_max: bool) -> tuple[Tensor, Tensor]:
    rows = x.shape[1]
    slots = _Slots(groups, rows, size)
    if x.is_floating_point():
        worst = -torch.inf if is_max else torch.inf
    else:
        worst = torch.iinfo(x.dtype).min if is_max else torch.iinfo(x.dtype).max
    best = slots.reduce(x, "amax" if is_max else "amin", worst)
    is_best = (x == slots.take(best)).logical_or_(x.isnan())
    each_row = torch.arange(rows, device=x.device).unsqueeze(1)
    arg = slots.reduce(each_row.where(is_best, rows), "amin", rows)
    return slots.inner(best.masked_fill_(arg == rows, 0)), slots.inner(arg)


def peak(x: Tensor, groups: Tensor, size: int) -> Tensor:
    slots = _Slots(groups, x.shape[1], size)
    return slots.inner(slots.reduce(x, "amax", -torch.inf))


def softmax(x: Tensor, groups: Tensor, size: int) -> Tensor:
    slots, wide = _Slots(groups, x.shape[1], size), widened(x)
    powers = (wide - slots.take(slots.reduce(wide, "amax", torch.finfo(wide.dtype).min))).exp_()
    sums = slots.accumulate(powers, "sum", 0).clamp_(min=1).to(wide.dtype)  # Only 0 is below 1.
    out = powers.div_(slots.take(sums))
    if slots.has_margins:
        out.masked_fill_((slots.index == 0) | (slots.index == size + 1), 0)
    return out.to(x.dtype).contiguous()


def slot_of_each_row(groups: Tensor, rows: int, size: int) -> Tensor:
    """As an index. Rows that offsets leave out get slots of their own."""
    return _Slots(groups, rows, size).index


def _accumulator_for(x: Tensor) -> torch.dtype:
    if not x.is_floating_point():
        return x.dtype
    has_float64 = x.is_cpu or x.is_cuda
    is_long = x.shape[1] > _MOST_FLOAT32_ROWS and has_float64
    return torch.float64 if is_long else torch.promote_types(x.dtype, torch.float32)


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

    def accumulate(self, x: Tensor, how: str, start: float) -> Tensor:
        """`reduce`, in a dtype that is wide enough for it."""
        out = self._full(x, start, _accumulator_for(x))
        if out.dtype == x.dtype or x.numel() <= _BATCH_ELEMENTS:
            return _scatter_(out, self.index, x.to(out.dtype), how)
        rows = max(_BATCH_ELEMENTS // x[:, 0].numel(), 1)
        for index, batch in zip(self.index.split(rows, 1), x.split(rows, 1), strict=True):
            _scatter_(out, index, batch.to(out.dtype), how)
        return out

    def reduce(self, x: Tensor, how: str, start: float) -> Tensor:
        return _scatter_(self._full(x, start, x.dtype), self.index, x, how)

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

    def _full(self, x: Tensor, start: float, dtype: torch.dtype) -> Tensor:
        shape = x.shape[0], self.size, x.shape[2]
        # CUDA's atomics take whole words, so the storage must reach the end of the last one.
        return x.new_full((math.prod(shape) + 3 // dtype.itemsize,), start, dtype=dtype).resize_(
            shape
        )


def _scatter_(out: Tensor, index: Tensor, x: Tensor, how: str) -> Tensor:
    # Torch has faster kernels for the first axis of a matrix, and for a vector.
    units = [axis for axis in (0, 2) if x.shape[axis] == 1]
    target, index, source = (t.squeeze(units) for t in (out, index.expand_as(x), x))
    dim = int(x.shape[0] != 1)
    if how == "sum":
        target.scatter_add_(dim, index, source)
    else:
        target.scatter_reduce_(dim, index, source, how)
    return out
