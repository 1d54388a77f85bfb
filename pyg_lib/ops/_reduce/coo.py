"""Reductions along the last axis of a sorted `index`, and their reverse."""

import torch
from torch import Tensor

from pyg_lib.ops._reduce import reductions


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter_sum`, with the arguments, shapes and errors of `segment_coo`.

    Examples:
        >>> segment_sum_coo(torch.tensor([2, 7, 4]), torch.tensor([0, 0, 2]))
        tensor([9, 0, 4])
    """
    if not torch.jit.is_scripting():
        return reductions.coo("sum", src, index, out, dim_size)
    return torch.ops.pyg.segment_sum_coo(src, index, out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter_mean`, with the arguments, shapes and errors of `segment_coo`.

    Examples:
        >>> segment_mean_coo(torch.tensor([2.0, 7.0, 4.0]), torch.tensor([0, 0, 2])).tolist()
        [4.5, 0.0, 4.0]
    """
    if not torch.jit.is_scripting():
        return reductions.coo("mean", src, index, out, dim_size)
    return torch.ops.pyg.segment_mean_coo(src, index, out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_min`, with the arguments, shapes and errors of `segment_coo`.

    Examples:
        >>> segment_min_coo(torch.tensor([2, 7, 4]), torch.tensor([0, 0, 2]))
        (tensor([2, 0, 4]), tensor([0, 3, 2]))
    """
    if not torch.jit.is_scripting():
        return reductions.coo("min", src, index, out, dim_size)
    return torch.ops.pyg.segment_min_coo(src, index, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_max`, with the arguments, shapes and errors of `segment_coo`.

    Examples:
        >>> segment_max_coo(torch.tensor([2, 7, 4]), torch.tensor([0, 0, 2]))
        (tensor([7, 0, 4]), tensor([1, 3, 2]))
    """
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
    """`scatter` for a sorted index, along the last axis of that index.

        result[s] = reduce(src[i] for i with index[i] == s)

    Args:
        src: Integers, or floats of 16 to 64 bits, [..., N, ...].
        index: Each position's slot, non-decreasing, [..., N]. It lines up with the leading axes of
            `src`, and broadcasts.
        out: As for `scatter`.
        dim_size: As for `scatter`.
        reduce: `"sum"` or `"add"`, `"mean"`, `"min"` or `"max"`. Only the values are returned.

    Returns:
        The shape of `src`, with the number of slots in place of N.

    Raises:
        RuntimeError: As for `scatter`, and if `index` is a vector that decreases.
        ValueError: For an unknown `reduce`.

    Examples:
        >>> src = torch.tensor([[1, 2], [3, 4], [5, 6]])
        >>> segment_coo(src, torch.tensor([0, 0, 2]), reduce="max").tolist()
        [[3, 4], [0, 0], [5, 6]]
    """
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
    """Copies slots out to their positions: the reverse of `segment_coo`.

        result[i] = src[index[i]]

    Args:
        src: The S slots, [..., S, ...].
        index: Each position's slot, in any order, [..., N]. It lines up with the leading axes of
            `src`, and broadcasts.
        out: Is overwritten and returned.

    Returns:
        The shape of `src`, with N in place of S.

    Raises:
        RuntimeError: If an index names no slot, or a shape, dtype or device does not fit.

    Examples:
        >>> gather_coo(torch.tensor([9, 0, 4]), torch.tensor([0, 0, 2]))
        tensor([9, 9, 4])
    """
    return torch.ops.pyg.gather_coo(src, index, out)


segment_add_coo = segment_sum_coo
"""Another name for `segment_sum_coo`."""
