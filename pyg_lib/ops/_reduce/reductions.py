"""The scatter, segment and gather ops of `torch.ops.pyg`: thin fronts for a `Grouping`.

Their schemas do not say that `out` is written. So each computes a fresh result and then updates
`out` with torch's own ops, which compilers understand. They also make `dim_size` a constant there,
so the Python functions call `scatter`, `coo` and `csr` themselves.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.checks import check_ids, shape_of
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.dtypes import widened
from pyg_lib.ops._reduce.grouping import (
    Grouping,
    axis_of,
    by_index,
    by_offsets,
    by_sorted_index,
    from_index,
    read_count,
)


def _reduce(how: str, grouping: Grouping, src: Tensor, out: Tensor | None, with_arg: bool) -> Any:
    if out is None:
        if how in ("min", "max"):
            return (grouping.extreme if with_arg else grouping.extreme_value)(src, how == "max")
        return {"sum": grouping.sum, "mul": grouping.product, "mean": grouping.mean}[how](src)

    grouping.check_out(out, src, grouping.size)
    if how == "sum":
        return out.add_(grouping.sum(widened(src)))
    if how == "mul":
        return out.copy_(out.clone() * grouping.product(widened(src)))
    if how == "mean":
        return out.copy_(_mean_with(out, grouping, src))
    values, arg = grouping.extreme(src, how == "max")
    stays = (
        (out >= values if how == "max" else out <= values) | out.isnan() | (arg == grouping.rows)
    )
    out.copy_(out.where(stays, values))
    return (out, arg.masked_fill(stays, grouping.rows)) if with_arg else out


def _mean_with(old: Tensor, grouping: Grouping, src: Tensor) -> Tensor:
    """(old + sum) / count."""
    lengths = grouping.lengths().clamp(min=1)
    if src.is_floating_point():
        return (old + grouping.sum(widened(src))) / lengths
    # The sum may wrap around, but what it leaves over the mean is still right.
    means = grouping.mean(src).long()
    remainders = grouping.sum(src.long()) - means * lengths
    return means + old // lengths + (remainders + old % lengths) // lengths


def scatter(
    how: str,
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    with_arg: bool = True,
) -> Any:
    grouping = by_index(f"scatter_{how}", src, index, dim, out, dim_size)
    return _reduce(how, grouping, src, out, with_arg)


def coo(
    how: str,
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    with_arg: bool = True,
) -> Any:
    grouping = by_sorted_index(f"segment_{how}_coo", src, index, out, dim_size)
    return _reduce(how, grouping, src, out, with_arg)


def csr(
    how: str, src: Tensor, indptr: Tensor, out: Tensor | None = None, with_arg: bool = True
) -> Any:
    op = f"segment_{how}_csr"
    grouping = by_offsets(op, "indptr", src, indptr, len(shape_of(op, "indptr", indptr)) - 1)
    return _reduce(how, grouping, src, out, with_arg)


def _gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    grouping = from_index("gather_coo", src, index)
    if out is None:
        return grouping.spread(src)
    grouping.check_out(out, src, grouping.rows)
    return out.copy_(grouping.spread(src))


def _gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    op = "gather_csr"
    dim = axis_of(op, src, len(check_ids(op, "indptr", indptr)) - 1)
    if indptr.dim() == 0:
        raise RuntimeError(f"{op}: 'indptr' must have an axis of offsets, but it is a scalar")
    if src.shape[dim] == 0:
        indptr = indptr[..., :0]
    if out is not None and out.dim() > dim:
        rows = out.shape[dim]
    else:
        rows = read_count(indptr[..., -1:].max()) if indptr.numel() else 0
    grouping = by_offsets(op, "indptr", src, indptr, dim, rows)
    if src.shape[dim] != grouping.size:
        raise RuntimeError(
            f"{op}: 'src' must have one entry for each segment of 'indptr' ({grouping.size}) along "
            f"axis {dim}, but it has shape {list(src.shape)}"
        )
    if out is None:
        return grouping.spread(src)
    grouping.check_out(out, src, rows)
    values = grouping.spread(src)
    if grouping.size == 0:
        return out
    positions = torch.arange(rows, device=src.device)
    covered = (indptr[..., :1] <= positions) & (positions < indptr[..., -1:])
    covered = covered.view(*covered.shape, *[1] * len(grouping.after))
    return out.copy_(values.where(covered, out))


def _define(how: str) -> None:
    results = "(Tensor, Tensor)" if how in ("min", "max") else "Tensor"
    sized = f"Tensor? out=None, int? dim_size=None) -> {results}"
    define_composite(
        f"scatter_{how}(Tensor src, Tensor index, int dim=-1, {sized}", partial(scatter, how)
    )
    if how != "mul":
        define_composite(f"segment_{how}_coo(Tensor src, Tensor index, {sized}", partial(coo, how))
        define_composite(
            f"segment_{how}_csr(Tensor src, Tensor indptr, Tensor? out=None) -> {results}",
            partial(csr, how),
        )


for _how in "sum", "mul", "mean", "min", "max":
    _define(_how)
define_composite("gather_coo(Tensor src, Tensor index, Tensor? out=None) -> Tensor", _gather_coo)
define_composite("gather_csr(Tensor src, Tensor indptr, Tensor? out=None) -> Tensor", _gather_csr)
