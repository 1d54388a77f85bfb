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


class Groups(SegmentGroups):
    least_to_sort_for_sum = 32, 1 << 24

    def _on_offsets(
        self, kernel: Callable[..., Any], label: Label, x: Tensor, ptr: Tensor
    ) -> Callable[..., Any]:
        """A kernel that has work checks the offsets as it goes."""
        if ptr.shape[0] == 1 or x.numel() == 0:
            return super()._on_offsets(kernel, label, x, ptr)
        self.ids.vet(check_values, label, ptr, x.shape[0] + 1, True)
        return partial(kernel, x, as_keys(ptr), None, label=as_text(label))
