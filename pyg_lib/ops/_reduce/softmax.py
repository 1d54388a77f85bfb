"""Softmax over groups, and the other functions of a group's floating-point values."""

import torch
from torch import Tensor

from pyg_lib._runtime.checks import check_alike, check_floating
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.dtypes import widened
from pyg_lib.ops._reduce.grouping import Grouping, by_index, by_offsets


def softmax_csr(src: Tensor, ptr: Tensor, dim: int = 0) -> Tensor:
    """The softmax over each range of `ptr` along `dim`.

        result[ptr[s]:ptr[s + 1]] = softmax(src[ptr[s]:ptr[s + 1]])

    Args:
        src: Floats in any shape, with N positions along `dim`.
        ptr: Non-decreasing offsets in [0, N], [S + 1].
        dim: The axis of the ranges.

    Returns:
        The shape of `src`. Positions in no range get 0, and so does a range that is all -inf. One
        with a NaN or +inf is all NaN, as in torch.

    Raises:
        RuntimeError: As for `segment_csr`, and if `src` is not floating-point.

    Examples:
        >>> softmax_csr(torch.tensor([1.0, 3.0, 5.0]).log(), torch.tensor([0, 2, 3]))
        tensor([0.2500, 0.7500, 1.0000])
    """
    return torch.ops.pyg.softmax_csr(src, ptr, dim)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax over each slot. The arguments are those of `scatter`.

        result[i] = exp(src[i]) / sum(exp(src[j]) for j with index[j] == index[i])

    Returns:
        The shape of `src`. A slot that is all -inf gives zeros.

    Raises:
        RuntimeError: As for `scatter`.
        ValueError: If `src` is not floating-point.

    Examples:
        >>> scatter_softmax(torch.tensor([1.0, 5.0, 3.0]).log(), torch.tensor([0, 1, 0]))
        tensor([0.2500, 1.0000, 0.7500])
    """
    return _by_index("scatter_softmax", src, index, dim, None, dim_size).softmax(src)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None, eps: float = 1e-12
) -> Tensor:
    """The logarithm of `scatter_softmax`, with its shapes and errors.

        shifted[i] = src[i] - max(src[j] for j with index[j] == index[i])
        result[i] = shifted[i] - log(eps + sum(exp(shifted[j]) for those j))

    A slot that is all -inf stays so.

    Examples:
        >>> scatter_log_softmax(torch.tensor([1.0, 5.0, 1.0]), torch.tensor([0, 1, 0]))
        tensor([-0.6931,  0.0000, -0.6931])
    """
    grouping = _by_index("scatter_log_softmax", src, index, dim, None, dim_size)
    shifted = src - grouping.spread(widened(grouping.peak(src)))
    sums = grouping.sum(shifted.exp())
    return (shifted - grouping.spread(_log_unless_zero(sums, eps))).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The log of each slot's summed exponentials. Arguments and shapes are those of `scatter`.

        peak[s] = max(src[i] for i with index[i] == s)
        result[s] = peak[s] + log(eps + sum(exp(src[i] - peak[s]) for those i))

    An empty slot is 0, or keeps its value in `out`. The other values of `out` are overwritten.

    Raises:
        RuntimeError: As for `scatter`.
        ValueError: If `src` is not floating-point.

    Examples:
        >>> scatter_logsumexp(torch.tensor([1.0, 5.0, 1.0]), torch.tensor([0, 2, 0]))
        tensor([1.6931, 0.0000, 5.0000])
    """
    grouping = _by_index("scatter_logsumexp", src, index, dim, out, dim_size)
    shift = widened(grouping.peak(src)).nan_to_num()
    sums = grouping.sum((src - grouping.spread(shift)).exp_())
    values = (shift + _log_unless_zero(sums, eps)).masked_fill(sums == 0, -torch.inf).to(src.dtype)
    has_rows = grouping.lengths() > 0
    return values.where(has_rows, 0) if out is None else out.copy_(values.where(has_rows, out))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each slot's standard deviation. Arguments and shapes are those of `scatter`.

        squares[s] = out[s] + sum((src[i] - mean[s]) ** 2 for i with index[i] == s)
        result[s] = sqrt(squares[s] / max(count[s] - unbiased, 1))

    The result is always a new tensor. A given `out` becomes `squares`.

    Raises:
        RuntimeError: As for `scatter`.
        ValueError: If `src` is not floating-point.

    Examples:
        >>> scatter_std(torch.tensor([1.0, 5.0, 3.0]), torch.tensor([0, 1, 0]))
        tensor([1.4142, 0.0000])
    """
    grouping = _by_index("scatter_std", src, index, dim, out, dim_size)
    wide, lengths = widened(src), grouping.lengths()
    means = grouping.sum(wide) / lengths.clamp(min=1)
    deviations = wide - grouping.spread(means)
    drift = grouping.sum(deviations)  # The rounding of the means, which is no part of the spread.
    squares = grouping.sum(deviations.square_()) - drift * (drift / lengths.clamp(min=1))
    squares = squares.clamp(min=0)
    if out is not None:
        squares = squares + out
        out.copy_(squares)
    variance = squares / (lengths - int(unbiased)).clamp(min=1)
    # The slope of the root at 0 would turn the gradient of a constant slot into NaN.
    is_zero = variance == 0
    return variance.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0).to(src.dtype)


def _log_unless_zero(sums: Tensor, eps: float) -> Tensor:
    """The slope at 0 would turn the gradient of a wholly masked slot into NaN."""
    return (sums.masked_fill(sums == 0, 1) + eps).log()


def _by_index(
    op: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Grouping:
    grouping = by_index(op, src, index, dim, out, dim_size)
    if not src.is_floating_point():
        raise ValueError(f"{op}: 'src' must be floating-point, but it is {src.dtype}")
    if out is not None:
        grouping.check_out(out, src, grouping.size)
    return grouping


def _softmax_csr(src: Tensor, ptr: Tensor, dim: int = 0) -> Tensor:
    check_floating("softmax_csr", "src", src)
    return by_offsets("softmax_csr", "ptr", src, ptr, dim).softmax(src)


def _softmax_csr_backward(out: Tensor, out_grad: Tensor, ptr: Tensor, dim: int = 0) -> Tensor:
    op = "softmax_csr_backward"
    check_floating(op, "out", out)
    check_alike(op, "out_grad", out_grad, "out", out)
    if out_grad.shape != out.shape:
        raise RuntimeError(
            f"{op}: 'out_grad' must have the shape of 'out' ({list(out.shape)}), but it has shape "
            f"{list(out_grad.shape)}"
        )
    return by_offsets(op, "ptr", out, ptr, dim).softmax_backward(out, out_grad)


define_composite("softmax_csr(Tensor src, Tensor ptr, int dim=0) -> Tensor", _softmax_csr)
define_composite(
    "softmax_csr_backward(Tensor out, Tensor out_grad, Tensor ptr, int dim=0) -> Tensor",
    _softmax_csr_backward,
)
