"""Reductions over the ranges of `indptr` [..., R + 1], along its last axis, and their reverse.

Positions that no range covers are ignored. A given `out` takes part as in `_scatter`.
"""

import torch
from torch import Tensor

from pyg_lib.ops._reduce import reductions


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Adds up each slot."""
    if not torch.jit.is_scripting():
        return reductions.csr("sum", src, indptr, out)
    return torch.ops.pyg.segment_sum_csr(src, indptr, out)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Averages each slot. Integers are rounded down."""
    if not torch.jit.is_scripting():
        return reductions.csr("mean", src, indptr, out)
    return torch.ops.pyg.segment_mean_csr(src, indptr, out)


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The smallest value of each slot, and its first position."""
    if not torch.jit.is_scripting():
        return reductions.csr("min", src, indptr, out)
    return torch.ops.pyg.segment_min_csr(src, indptr, out)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The largest value of each slot, and its first position."""
    if not torch.jit.is_scripting():
        return reductions.csr("max", src, indptr, out)
    return torch.ops.pyg.segment_max_csr(src, indptr, out)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """The reduction that `reduce` names, without positions."""
    if reduce in ("sum", "add"):
        return segment_sum_csr(src, indptr, out)
    if reduce == "mean":
        return segment_mean_csr(src, indptr, out)
    if not torch.jit.is_scripting():  # noqa: SIM102, or TorchScript would compile the call.
        if reduce in ("min", "max"):
            return reductions.csr(reduce, src, indptr, out, with_arg=False)
    if reduce == "min":
        return segment_min_csr(src, indptr, out)[0]
    if reduce == "max":
        return segment_max_csr(src, indptr, out)[0]
    raise ValueError(
        f"segment_csr: Unknown reduce '{reduce}'. It must be sum, add, mean, min or max"
    )


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Copies each slot over its range. Other positions keep the value of `out`, or are 0."""
    return torch.ops.pyg.gather_csr(src, indptr, out)


segment_add_csr = segment_sum_csr
