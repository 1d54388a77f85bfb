"""Runs a reduction over groups: on the segment kernels where they pay, and else on torch's.

`reference.groups` describes the arguments. `label` names the op and its index, for errors.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyg_lib import reference
from pyg_lib._config import config
from pyg_lib.ops._checks import check_range
from pyg_lib.ops._kernels import kernels_for
from pyg_lib.ops._sort import checked_ids
from pyg_lib.reference import groups as general

Label = tuple[str, str]

# An index must be sorted first. That pays if its rows are at least this wide, and this much data
# outweighs the launches. A plain sum has the best rival: one pass of atomic additions.
_SORT_FOR_SUM = {"cpu": (16, 1 << 14), "cuda": (32, 1 << 24)}
_SORT_FOR_OTHERS = {"cpu": (4, 0), "cuda": (4, 0)}


def total(label: Label, x: Tensor, groups: Tensor, size: int, mean: bool) -> Tensor:
    if segments := _as_segments(label, x, groups, size, _SORT_FOR_SUM):
        return kernels_for(x).segment.gather_sum(x[0], *segments, mean=mean).unsqueeze_(0)
    return _in_torch(label, general.total, x.shape[1], size, x, groups, size, mean)


def product(label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
    return _in_torch(label, general.product, x.shape[1], size, x, groups, size)


def extreme(
    label: Label, x: Tensor, groups: Tensor, size: int, is_max: bool, with_arg: bool
) -> Any:
    if segments := _as_segments(label, x, groups, size, _SORT_FOR_OTHERS):
        values, arg = kernels_for(x).segment.extreme(x[0], *segments, is_max, with_arg)
        return (values.unsqueeze_(0), arg.unsqueeze_(0)) if with_arg else values.unsqueeze_(0)
    values, arg = _in_torch(label, general.extreme, x.shape[1], size, x, groups, size, is_max)
    return (values, arg) if with_arg else values


def peak(label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
    if segments := _as_segments(label, x, groups, size, _SORT_FOR_OTHERS):
        return kernels_for(x).segment.extreme(x[0], *segments, True, False)[0].unsqueeze_(0)
    return _in_torch(label, general.peak, x.shape[1], size, x, groups, size)


def softmax(label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
    if segments := _as_segments(label, x, groups, size, _SORT_FOR_OTHERS):
        return kernels_for(x).segment.softmax(x[0], *segments).unsqueeze_(0)
    return _in_torch(label, general.softmax, x.shape[1], size, x, groups, size)


def spread(label: Label, values: Tensor, groups: Tensor, rows: int, mean: bool) -> Tensor:
    if groups.dim() == 2 and _suits_kernels(values, rows):
        ptr = _checked_offsets(label, groups[0], rows)
        return kernels_for(values).segment.spread(values[0], ptr, rows, mean).unsqueeze_(0)
    return _in_torch(label, general.spread, rows, values.shape[1], values, groups, rows, mean)


def _suits_kernels(x: Tensor, rows: int) -> bool:
    is_matrix = x.shape[0] == 1 and max(x.shape[1], rows) < 2**31 - 2
    return is_matrix and x.is_floating_point() and kernels_for(x) is not reference


def _as_segments(
    label: Label, x: Tensor, groups: Tensor, size: int, least: dict[str, tuple[int, int]]
) -> tuple[Tensor, Tensor | None] | None:
    """`ptr` and `index` for the segment kernels, if those should run."""
    if not _suits_kernels(x, size):
        return None
    if groups.dim() == 2:
        return _checked_offsets(label, groups[0], x.shape[1]), None
    width, elements = least[x.device.type]
    if groups.shape[2] != 1 or x.shape[2] < width or x.numel() < elements:
        return None
    return kernels_for(x).sort.counting_sort(
        checked_ids(*label, groups.flatten(), size, False), size
    )


def _checked_offsets(label: Label, ptr: Tensor, rows: int) -> Tensor:
    return checked_ids(*label, ptr, rows + 1, True)


def _in_torch(
    label: Label,
    kernel: Callable[..., Any],
    rows: int,
    size: int,
    x: Tensor,
    groups: Tensor,
    *rest: Any,
) -> Any:
    if groups.dim() == 2:
        checked_ids(*label, groups.flatten(), rows + 1, len(groups) == 1)
        if len(groups) > 1:
            checked_ids(
                label[0], f"{label[1]}.diff()", groups.long().diff().flatten(), rows + 1, False
            )
    elif config.debug or not (x.is_cpu or x.is_cuda) or (size == 0 and rows > 0):
        check_range(*label, groups.flatten(), size)
    # Torch checks an index as it reads it. Only its error costs a second look.
    try:
        return kernel(x.detach(), groups, *rest)
    except (RuntimeError, IndexError):
        if groups.dim() == 3:
            check_range(*label, groups.flatten(), size)
        raise
