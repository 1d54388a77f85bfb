"""Reductions over groups on the segment kernels where they pay, and else by scattering."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, ClassVar

from torch import Tensor

from pyg_lib._kernels.protocols.sort import Ids, Label, Sort
from pyg_lib._kernels.reference.groups import ScatteredGroups
from pyg_lib._runtime.checks import MOST_IDS


class SegmentGroups(ScatteredGroups):
    least_to_sort_for_sum: ClassVar[tuple[int, int]]
    """An index must be sorted first. That pays from this width and this many elements on."""

    least_to_sort: ClassVar[tuple[int, int]] = 4, 0
    """For the other reductions. Only a sum has a good rival: one pass of atomic additions."""

    def __init__(self, ids: Ids, sort: Sort, segment: ModuleType) -> None:
        super().__init__(ids)
        self.sort, self.segment = sort, segment

    def total(self, label: Label, x: Tensor, groups: Tensor, size: int, mean: bool) -> Tensor:
        least = self.least_to_sort_for_sum
        if reduce := self._on_segments(self.segment.gather_sum, label, x, groups, size, least):
            return reduce(mean=mean)
        return super().total(label, x, groups, size, mean)

    def extreme(
        self, label: Label, x: Tensor, groups: Tensor, size: int, is_max: bool, with_arg: bool
    ) -> tuple[Tensor, Tensor | None]:
        if reduce := self._on_segments(self.segment.extreme, label, x, groups, size):
            return reduce(is_max, with_arg)
        return super().extreme(label, x, groups, size, is_max, with_arg)

    def peak(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        if reduce := self._on_segments(self.segment.extreme, label, x, groups, size):
            return reduce(is_max=True, with_arg=False)[0]
        return super().peak(label, x, groups, size)

    def softmax(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        if reduce := self._on_segments(self.segment.softmax, label, x, groups, size):
            return reduce()
        return super().softmax(label, x, groups, size)

    def spread(self, label: Label, values: Tensor, groups: Tensor, rows: int, mean: bool) -> Tensor:
        if groups.dim() == 1 and suits_kernels(values, rows):
            ptr = self._checked(label, groups, rows + 1, is_sorted=True)
            return self.segment.spread(values, ptr, rows, mean)
        return super().spread(label, values, groups, rows, mean)

    def _on_segments(
        self,
        kernel: Callable[..., Any],
        label: Label,
        x: Tensor,
        groups: Tensor,
        size: int,
        least: tuple[int, int] | None = None,
    ) -> Callable[..., Any] | None:
        """`kernel` with its values and segments, if it should run."""
        if not suits_kernels(x, size):
            return None
        if groups.dim() == 1:
            return self._on_offsets(kernel, label, x, groups)
        width, elements = least or self.least_to_sort
        if groups.shape[2:] != (1,) or x.shape[1] < width or x.numel() < elements:
            return None
        keys = self._checked(label, groups, size)
        return partial(kernel, x, *self.sort.counting_sort(keys, size))

    def _on_offsets(
        self, kernel: Callable[..., Any], label: Label, x: Tensor, ptr: Tensor
    ) -> Callable[..., Any]:
        return partial(kernel, x, self._checked(label, ptr, x.shape[0] + 1, is_sorted=True), None)


def suits_kernels(x: Tensor, count: int) -> bool:
    return x.dim() == 2 and max(x.shape[0], count) < MOST_IDS and x.is_floating_point()
