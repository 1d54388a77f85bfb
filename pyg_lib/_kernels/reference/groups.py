"""Reductions over groups by scattering, after a check of the groups."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyg_lib._kernels.layout import as_keys
from pyg_lib._kernels.protocols.sort import Ids, Label
from pyg_lib._kernels.reference import scatter
from pyg_lib._runtime.checks import MOST_IDS, check_count, check_range


class ScatteredGroups:
    def __init__(self, ids: Ids) -> None:
        self.ids = ids

    def total(self, label: Label, x: Tensor, groups: Tensor, size: int, mean: bool) -> Tensor:
        return self._scatter("total", label, x.shape[-2], size, x, groups, size, mean)

    def product(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        return self._scatter("product", label, x.shape[-2], size, x, groups, size)

    def extreme(
        self, label: Label, x: Tensor, groups: Tensor, size: int, is_max: bool, with_arg: bool
    ) -> tuple[Tensor, Tensor | None]:
        return self._scatter("extreme", label, x.shape[-2], size, x, groups, size, is_max)

    def peak(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        return self._scatter("peak", label, x.shape[-2], size, x, groups, size)

    def softmax(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        return self._scatter("softmax", label, x.shape[-2], size, x, groups, size)

    def spread(self, label: Label, values: Tensor, groups: Tensor, rows: int, mean: bool) -> Tensor:
        return self._scatter("spread", label, rows, values.shape[-2], values, groups, rows, mean)

    def _scatter_kernel(
        self, name: str, x: Tensor, groups: Tensor, count: int
    ) -> Callable[..., Any]:
        """The function of this name in `scatter`, or an equal one."""
        return getattr(scatter, name)

    def _checked(self, label: Label, ids: Tensor, count: int, is_sorted: bool = False) -> Tensor:
        check_count(label[0], f"the bound of {label[1]}", count, is_final=True)
        return self.ids.checked_ids(label, as_keys(ids.flatten()), count, is_sorted)

    def _scatter(
        self, name: str, label: Label, rows: int, size: int, x: Tensor, groups: Tensor, *rest: Any
    ) -> Any:
        kernel = self._scatter_kernel(name, x, groups, max(rows, size))
        if groups.dim() == 1:
            groups = self._checked(label, groups, rows + 1, is_sorted=True).unsqueeze(0)
        elif groups.dim() == 2:
            groups = self._checked(label, groups, rows + 1).view(groups.shape)
            self._checked((label[0], f"{label[1]}.diff()"), groups.diff(), rows + 1)
        elif x.is_cuda and size <= MOST_IDS:  # Torch's kernels there wrap or cut some bad ids.
            groups = self._checked(label, groups, size).view(groups.shape)
        elif not x.is_cpu or size == 0 or x.numel() == 0:
            check_range(*label, groups.flatten(), size)
        # The CPU's kernels check an index as they read it. Only an error costs a second look.
        try:
            result = kernel(x.detach() if x.dim() == 3 else x.detach().unsqueeze(0), groups, *rest)
        except (RuntimeError, IndexError):
            if groups.dim() == 3 and x.is_cpu:
                check_range(*label, groups.flatten(), size)
            raise
        if x.dim() == 3:
            return result
        return tuple(map(_first, result)) if isinstance(result, tuple) else _first(result)


def _first(results: Tensor) -> Tensor:
    """`results[0]`, but no view, which autograd would not let the caller change in place."""
    return results.squeeze(0).detach()
