"""Reductions of `src` along `dim` into the slots that `index` names, in any order.

An index vector lies along `dim`; any other index lines up with the leading axes of `src`. The
result has the slots of `out`, or `dim_size` slots, or else one more than the largest index. A given
`out` takes part in the reduction, is updated in place and is returned.
"""

import torch
from torch import Tensor

from pyg_lib.ops._reduce import reductions


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Adds up each slot."""
    if not torch.jit.is_scripting():
        return reductions.scatter("sum", src, index, dim, out, dim_size)
    return torch.ops.pyg.scatter_sum(src, index, dim, out, dim_size)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Multiplies each slot. An empty one is 1."""
    if not torch.jit.is_scripting():
        return reductions.scatter("mul", src, index, dim, out, dim_size)
    return torch.ops.pyg.scatter_mul(src, index, dim, out, dim_size)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Averages each slot. Integers are rounded down."""
    if not torch.jit.is_scripting():
        return reductions.scatter("mean", src, index, dim, out, dim_size)
    return torch.ops.pyg.scatter_mean(src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The smallest value of each slot, and its first position."""
    if not torch.jit.is_scripting():
        return reductions.scatter("min", src, index, dim, out, dim_size)
    return torch.ops.pyg.scatter_min(src, index, dim, out, dim_size)


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The largest value of each slot, and its first position."""
    if not torch.jit.is_scripting():
        return reductions.scatter("max", src, index, dim, out, dim_size)
    return torch.ops.pyg.scatter_max(src, index, dim, out, dim_size)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The reduction that `reduce` names, without positions."""
    if reduce in ("sum", "add"):
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if not torch.jit.is_scripting():  # noqa: SIM102, or TorchScript would compile the call.
        if reduce in ("min", "max"):
            return reductions.scatter(reduce, src, index, dim, out, dim_size, with_arg=False)
    if reduce == "min":
        return scatter_min(src, index, dim, out, dim_size)[0]
    if reduce == "max":
        return scatter_max(src, index, dim, out, dim_size)[0]
    raise ValueError(
        f"scatter: Unknown reduce '{reduce}'. It must be sum, add, mul, mean, min or max"
    )


scatter_add = scatter_sum
