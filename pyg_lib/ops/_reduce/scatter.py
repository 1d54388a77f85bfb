"""Reductions of `src` along `dim` into the slots that `index` names, in any order."""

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
    """Adds up each slot. Arguments, shapes and errors are those of `scatter`.

        result[s] = out[s] + sum(src[i] for i with index[i] == s)

    Without `out`, an empty slot is 0.

    Examples:
        >>> scatter_sum(torch.tensor([4, 2, 7]), torch.tensor([2, 0, 0]))
        tensor([9, 0, 4])
    """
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
    """Multiplies each slot. Arguments, shapes and errors are those of `scatter`.

        result[s] = out[s] * product(src[i] for i with index[i] == s)

    Without `out`, an empty slot is 1. Derivatives are exact at factors of 0 too.

    Examples:
        >>> scatter_mul(torch.tensor([4, 2, 7]), torch.tensor([2, 0, 0]))
        tensor([14,  1,  4])
    """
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
    """Averages each slot. Arguments, shapes and errors are those of `scatter`.

        result[s] = (out[s] + sum(src[i] for i with index[i] == s)) / max(count[s], 1)

    Without `out`, an empty slot is 0. Integers are rounded down, and are exact even where their sum
    overflows.

    Examples:
        >>> scatter_mean(torch.tensor([4.0, 2.0, 7.0]), torch.tensor([2, 0, 0])).tolist()
        [4.5, 0.0, 4.0]
    """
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
    """The smallest value of each slot, and its first position. It mirrors `scatter_max`.

        values[s] = min(out[s], src[i] for i with index[i] == s)

    Examples:
        >>> scatter_min(torch.tensor([4, 2, 7]), torch.tensor([2, 0, 0]))
        (tensor([2, 0, 4]), tensor([1, 3, 0]))
    """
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
    """The largest value of each slot, and its first position.

        values[s] = max(out[s], src[i] for i with index[i] == s)

    Arguments, shapes and errors are those of `scatter`. As in torch, NaN wins. Without `out`, an
    empty slot is 0.

    Returns:
        The values, and their positions along `dim` as int64. The position is the length of that
        axis if the slot is empty, or if the value of `out` wins, as it does on a tie.

    Examples:
        >>> scatter_max(torch.tensor([4, 7, 7]), torch.tensor([2, 0, 0]))
        (tensor([7, 0, 4]), tensor([1, 3, 0]))
    """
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
    """Reduces `src` along `dim` into the slots that `index` names, in any order.

        result[s] = reduce(src[i] for i with index[i] == s)

    Args:
        src: Integers, or floats of 16 to 64 bits, in any shape.
        index: Each position's slot. A vector lies along `dim`. Any other index lines up with the
            leading axes of `src`, and broadcasts.
        dim: The axis to reduce.
        out: Takes part in the reduction, is updated in place and is returned. Gradients flow to
            what it held.
        dim_size: The number of slots. By default that of `out`, or else the largest index + 1,
            which synchronises a GPU.
        reduce: `"sum"` or `"add"`, `"mul"`, `"mean"`, `"min"` or `"max"`, as in the `scatter_*`
            function of that name. Only the values are returned.

    Returns:
        The shape of `src`, with the slots along `dim`.

    Raises:
        RuntimeError: If an index names no slot, if `dim_size` contradicts `out`, or if a shape,
            dtype or device does not fit.
        ValueError: For an unknown `reduce`.

    Examples:
        >>> src = torch.tensor([[1, 2], [3, 4], [5, 6]])
        >>> scatter(src, torch.tensor([2, 0, 0]), dim=0, reduce="max").tolist()
        [[5, 6], [0, 0], [1, 2]]
    """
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
"""Another name for `scatter_sum`."""
