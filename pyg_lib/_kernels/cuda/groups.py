"""Reductions over groups on CUDA."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from pyg_lib._kernels.cuda.ids import as_text
from pyg_lib._kernels.layout import as_keys
from pyg_lib._kernels.native.groups import SegmentGroups
from pyg_lib._kernels.protocols.sort import Label
from pyg_lib._kernels.reference.ids import check_values
from pyg_lib._kernels.reference.scatter import MOST_ATOMIC_FACTORS


class Groups(SegmentGroups):
    least_to_sort_for_sum = 32, 1 << 24

    def product(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        is_long = x.shape[-2] > MOST_ATOMIC_FACTORS
        kernel, any_width = self.segment.product, (1, 0)
        if is_long and (reduce := self._on_segments(kernel, label, x, groups, size, any_width)):
            return reduce()
        return super().product(label, x, groups, size)

    def _on_offsets(
        self, kernel: Callable[..., Any], label: Label, x: Tensor, ptr: Tensor
    ) -> Callable[..., Any]:
        """A kernel that has work checks the offsets as it goes."""
        if ptr.shape[0] == 1 or x.numel() == 0:
            return super()._on_offsets(kernel, label, x, ptr)
        self.ids.vet(check_values, label, ptr, x.shape[0] + 1, True)
        return partial(kernel, x, as_keys(ptr), None, label=as_text(label))
