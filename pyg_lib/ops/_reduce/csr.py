"""Reductions over the ranges of `indptr` [..., R + 1], along its last axis, and their reverse."""

import torch
from torch import Tensor

from pyg_lib.ops._reduce import reductions


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`scatter_sum`, with the arguments, shapes and errors of `segment_csr`.

    Examples:
        >>> segment_sum_csr(torch.tensor([2, 7, 4]), torch.tensor([0, 2, 2, 3]))
        tensor([9, 0, 4])
    """
    if not torch.jit.is_scripting():
        return reductions.csr("sum", src, indptr, out)
    return torch.ops.pyg.segment_sum_csr(src, indptr, out)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`scatter_mean`, with the arguments, shapes and errors of `segment_csr`.

    Examples:
        >>> segment_mean_csr(torch.tensor([2.0, 7.0, 4.0]), torch.tensor([0, 2, 2, 3])).tolist()
        [4.5, 0.0, 4.0]
    """
    if not torch.jit.is_scripting():
        return reductions.csr("mean", src, indptr, out)
    return torch.ops.pyg.segment_mean_csr(src, indptr, out)


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_min`, with the arguments, shapes and errors of `segment_csr`.

    Examples:
        >>> segment_min_csr(torch.tensor([2, 7, 4]), torch.tensor([0, 2, 2, 3]))
        (tensor([2, 0, 4]), tensor([0, 3, 2]))
    """
    if not torch.jit.is_scripting():
        return reductions.csr("min", src, indptr, out)
    return torch.ops.pyg.segment_min_csr(src, indptr, out)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_max`, with the arguments, shapes and errors of `segment_csr`.

    Examples:
        >>> segment_max_csr(torch.tensor([2, 7, 4]), torch.tensor([0, 2, 2, 3]))
        (tensor([7, 0, 4]), tensor([1, 3, 2]))
    """
    if not torch.jit.is_scripting():
        return reductions.csr("max", src, indptr, out)
    return torch.ops.pyg.segment_max_csr(src, indptr, out)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """`scatter` for slots that are ranges, along the last axis of `indptr`.

        result[s] = reduce(src[indptr[s]:indptr[s + 1]])

    Args:
        src: Integers, or floats of 16 to 64 bits, [..., N, ...]. Positions in no range are ignored.
        indptr: Non-decreasing offsets in [0, N], [..., S + 1]. They line up with the leading axes
            of `src`, and broadcast.
        out: As for `scatter`.
        reduce: `"sum"` or `"add"`, `"mean"`, `"min"` or `"max"`. Only the values are returned.

    Returns:
        The shape of `src`, with S in place of N.

    Raises:
        RuntimeError: If the offsets decrease or leave [0, N], or a shape, dtype or device does not
            fit.
        ValueError: For an unknown `reduce`.

    Examples:
        >>> src = torch.tensor([[1, 2], [3, 4], [5, 6]])
        >>> segment_csr(src, torch.tensor([0, 2, 2, 3]), reduce="max").tolist()
        [[3, 4], [0, 0], [5, 6]]
    """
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
    """Copies each slot over its range: the reverse of `segment_csr`.

        result[indptr[s]:indptr[s + 1]] = src[s]

    Args:
        src: The S slots, [..., S, ...].
        indptr: As for `segment_csr`, [..., S + 1].
        out: Is updated in place and returned. A position in no range keeps its value.

    Returns:
        `out`, or else the shape of `src` with the largest offset in place of S, which synchronises
        a GPU. A position in no range is then 0.

    Raises:
        RuntimeError: As for `segment_csr`.

    Examples:
        >>> gather_csr(torch.tensor([9, 0, 4]), torch.tensor([0, 2, 2, 3]))
        tensor([9, 9, 4])
    """
    return torch.ops.pyg.gather_csr(src, indptr, out)


segment_add_csr = segment_sum_csr
"""Another name for `segment_sum_csr`."""
