"""Reductions along the last axis of a sorted `index`, and their reverse. See `_scatter`."""

import torch
from torch import Tensor

from pyg_lib.ops._reduce import reductions


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Adds up each slot."""
    if not torch.jit.is_scripting():
        return reductions.coo("sum", src, index, out, dim_size)
    return torch.ops.pyg.segment_sum_coo(src, index, out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Averages each slot. Integers are rounded down."""
    if not torch.jit.is_scripting():
        return reductions.coo("mean", src, index, out, dim_size)
    return torch.ops.pyg.segment_mean_coo(src, index, out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The smallest value of each slot, and its first position."""
    if not torch.jit.is_scripting():
        return reductions.coo("min", src, index, out, dim_size)
    return torch.ops.pyg.segment_min_coo(src, index, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The largest value of each slot, and its first position."""
    if not torch.jit.is_scripting():
        return reductions.coo("max", src, index, out, dim_size)
    return torch.ops.pyg.segment_max_coo(src, index, out, dim_size)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The reduction that `reduce` names, without positions."""
    if reduce in ("sum", "add"):
        return segment_sum_coo(src, index, out, dim_size)
    if reduce == "mean":
        return segment_mean_coo(src, index, out, dim_size)
    if not torch.jit.is_scripting():  # noqa: SIM102, or TorchScript would compile the call.
        if reduce in ("min", "max"):
            return reductions.coo(reduce, src, index, out, dim_size, with_arg=False)
    if reduce == "min":
        return segment_min_coo(src, index, out, dim_size)[0]
    if reduce == "max":
        return segment_max_coo(src, index, out, dim_size)[0]
    raise ValueError(
        f"segment_coo: Unknown reduce '{reduce}'. It must be sum, add, mean, min or max"
    )


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Position e along the last axis of `index` gets `src` at ``index[..., e]``, in any order."""
    return torch.ops.pyg.gather_coo(src, index, out)


segment_add_coo = segment_sum_coo
