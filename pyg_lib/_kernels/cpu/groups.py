"""Reductions over groups on the CPU."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyg_lib._kernels.cpu import narrow
from pyg_lib._kernels.native.groups import SegmentGroups, suits_kernels

# Below this width, our scatter kernels beat torch's.
_NARROW = 16


class Groups(SegmentGroups):
    least_to_sort_for_sum = 16, 1 << 14

    def _scatter_kernel(
        self, name: str, x: Tensor, groups: Tensor, count: int
    ) -> Callable[..., Any]:
        if groups.shape[2:] == (1,) and x.shape[-1] < _NARROW and suits_kernels(x, count):
            return getattr(narrow, name)
        return super()._scatter_kernel(name, x, groups, count)
