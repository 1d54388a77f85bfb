"""Runs a reduction over groups: on the segment kernels where they pay, and else by scattering.

`reference.scatter` describes the arguments, except that values and offsets drop a first axis of one
entry. Only such values suit the segment kernels. `label` names the op and its index, for errors.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from torch import Tensor

from pyg_lib._kernels import cpu, cuda, reference
from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.reference import scatter as general
from pyg_lib._runtime.checks import check_range
from pyg_lib._runtime.config import config
from pyg_lib.ops._sort.ids import as_keys, checked_ids

Label = tuple[str, str]

# An index must be sorted first. That pays if its rows are at least this wide, and this much data
# outweighs the launches. A plain sum has the best rival: one pass of atomic additions.
_SORT_FOR_SUM = {"cpu": (16, 1 << 14), "cuda": (32, 1 << 24)}
_SORT_FOR_OTHERS = {"cpu": (4, 0), "cuda": (4, 0)}
# Below this width, the CPU's own scatter kernels beat torch's.
_NARROW = 16


def total(label: Label, x: Tensor, groups: Tensor, size: int, mean: bool) -> Tensor:
    if reduce := _on_segments("gather_sum", label, x, groups, size, _SORT_FOR_SUM):
        return reduce(mean=mean)
    return _by_scatter("total", label, x.shape[-2], size, x, groups, size, mean)


def product(label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
    return _by_scatter("product", label, x.shape[-2], size, x, groups, size)


def extreme(
    label: Label, x: Tensor, groups: Tensor, size: int, is_max: bool, with_arg: bool
) -> Any:
    if reduce := _on_segments("extreme", label, x, groups, size, _SORT_FOR_OTHERS):
        values, arg = reduce(is_max, with_arg)
    else:
        values, arg = _by_scatter("extreme", label, x.shape[-2], size, x, groups, size, is_max)
    return (values, arg) if with_arg else values


def peak(label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
    if reduce := _on_segments("extreme", label, x, groups, size, _SORT_FOR_OTHERS):
        return reduce(is_max=True, with_arg=False)[0]
    return _by_scatter("peak", label, x.shape[-2], size, x, groups, size)


def softmax(label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
    if reduce := _on_segments("softmax", label, x, groups, size, _SORT_FOR_OTHERS):
        return reduce()
    return _by_scatter("softmax", label, x.shape[-2], size, x, groups, size)


def spread(label: Label, values: Tensor, groups: Tensor, rows: int, mean: bool) -> Tensor:
    if groups.dim() == 1 and (kernels := _native_kernels(values, rows)):
        return kernels.segment.spread(values, _checked_offsets(label, groups, rows), rows, mean)
    return _by_scatter("spread", label, rows, values.shape[-2], values, groups, rows, mean)


def _native_kernels(x: Tensor, count: int) -> ModuleType | None:
    if x.dim() != 2 or max(x.shape[0], count) >= 2**31 - 2 or not x.is_floating_point():
        return None
    return None if (kernels := kernels_for(x)) is reference else kernels


def _on_segments(
    name: str, label: Label, x: Tensor, groups: Tensor, size: int, least: dict[str, tuple[int, int]]
) -> Callable[..., Any] | None:
    """The segment kernel of this name with its values and segments, if it should run."""
    if not (kernels := _native_kernels(x, size)):
        return None
    kernel = getattr(kernels.segment, name)
    if groups.dim() == 1:
        if kernels is cuda and not config.debug and size and x.numel():  # It checks as it goes.
            return partial(kernel, x, as_keys(groups), None, label=f"{label[0]}: '{label[1]}'")
        return partial(kernel, x, _checked_offsets(label, groups, x.shape[0]), None)
    width, elements = least[x.device.type]
    if groups.shape[2:] != (1,) or x.shape[1] < width or x.numel() < elements:
        return None
    keys = checked_ids.run(*label, groups.flatten(), size)
    return partial(kernel, x, *kernels.sort.counting_sort(keys, size))


def _checked_offsets(label: Label, ptr: Tensor, rows: int) -> Tensor:
    return checked_ids.run(*label, ptr, rows + 1, rising=True)


def _by_scatter(
    name: str, label: Label, rows: int, size: int, x: Tensor, groups: Tensor, *rest: Any
) -> Any:
    is_narrow = groups.shape[2:] == (1,) and x.shape[-1] < _NARROW
    family = cpu.narrow if is_narrow and _native_kernels(x, max(rows, size)) is cpu else general
    kernel = getattr(family, name)
    if groups.dim() == 1:
        groups = _checked_offsets(label, groups, rows).unsqueeze(0)
    elif groups.dim() == 2:
        op, argument = label
        groups = checked_ids.run(op, argument, groups.flatten(), rows + 1).view(groups.shape)
        checked_ids.run(op, f"{argument}.diff()", groups.diff().flatten(), rows + 1)
    elif x.is_cuda and size < 2**31 - 1:  # Torch's kernels there wrap some bad ids, or cut them.
        groups = checked_ids.run(*label, groups.flatten(), size).view(groups.shape)
    elif config.debug or not x.is_cpu or size == 0 or x.numel() == 0:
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
