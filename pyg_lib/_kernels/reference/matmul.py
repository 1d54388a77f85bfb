"""The typed products as loops of `torch.mm`. Arguments arrive validated, below autograd.

Row r of the segments is row `index[r]` of a matrix that has an int32 index, and else its row r.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_lib._kernels.reference.groups import widened


def segment_matmul(
    x: Tensor,
    ptr: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    x_index: Tensor | None = None,
    out_index: Tensor | None = None,
) -> Tensor:
    """Rows of `x` [N, K] times their type's `weight` [T, K, M], plus `bias` [T, M]: [N, M]."""
    out = x.new_empty(((x if x_index is None else x_index).shape[0], weight.shape[2]))
    for t, rows in enumerate(_slices(ptr)):
        result = out[rows] if out_index is None else torch.empty_like(out[rows])
        linear(_take(x, x_index, rows), weight[t], None if bias is None else bias[t], result)
        if out_index is not None:
            out[out_index[rows]] = result
    return out


def segment_outer(
    a: Tensor,
    ptr: Tensor,
    b: Tensor,
    with_sums: bool,
    a_index: Tensor | None = None,
    b_index: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Per type, aᵀb [T, K, M] of `a` [N, K] and `b` [N, M], and the column sums of `b` [T, M]."""
    out = a.new_empty((len(ptr) - 1, a.shape[1], b.shape[1]))
    sums = b.new_empty((len(ptr) - 1, b.shape[1])) if with_sums else None
    for t, rows in enumerate(_slices(ptr)):
        left, right = _take(a, a_index, rows), _take(b, b_index, rows)
        _outer(left, right, out[t], None if sums is None else sums[t])
    return out, sums


def segment_syrk(x: Tensor, ptr: Tensor) -> Tensor:
    """Per type, xᵀx [T, K, K]."""
    return mirrored(segment_outer(x, ptr, x, False)[0])


def batched_syrk(a: Tensor, c: Tensor | None, alpha: float, beta: float, shift: float) -> Tensor:
    """`alpha` aaᵀ + `beta` c + `shift` I, [T, N, N], from the upper triangles of `c`."""
    wide = widened(a)
    out = wide.bmm(wide.mT).mul_(alpha)
    if c is not None:
        out.add_(c, alpha=beta)
    out.diagonal(dim1=1, dim2=2).add_(shift)
    return mirrored(out.to(a.dtype))


def mirrored(matrices: Tensor) -> Tensor:
    """The symmetric matrices with these upper triangles."""
    is_upper = matrices.new_ones(matrices.shape[-2:], dtype=torch.bool).triu()
    return matrices.where(is_upper, matrices.mT).contiguous()


def grouped_matmul(
    xs: list[Tensor], weights: list[Tensor], biases: list[Tensor], outs: list[Tensor]
) -> None:
    for i, out in enumerate(outs):
        linear(xs[i], weights[i], biases[i] if biases else None, out)


def grouped_outer(a: list[Tensor], b: list[Tensor], outs: list[Tensor], sums: list[Tensor]) -> None:
    for i, out in enumerate(outs):
        _outer(a[i], b[i], out, sums[i] if sums else None)


def first_fall(ptr: Tensor) -> int:
    falls = (ptr[1:] < ptr[:-1]).nonzero()
    return int(falls[0]) if len(falls) else -1


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    x, weight = for_mm(x), for_mm(weight)
    if bias is None:
        torch.mm(x, weight, out=out)
    else:
        torch.addmm(bias, x, weight, out=out)


def for_mm(matrix: Tensor) -> Tensor:
    """On a CPU, torch 2.10 ignores the stride of a bfloat16 operand with one row or column."""
    is_misread = matrix.is_cpu and matrix.dtype == torch.bfloat16 and 1 in matrix.shape
    return matrix.contiguous() if is_misread else matrix


def _slices(ptr: Tensor) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(ptr.tolist()))


def _take(matrix: Tensor, index: Tensor | None, rows: slice) -> Tensor:
    return matrix[rows] if index is None else matrix.index_select(0, index[rows])


def _outer(a: Tensor, b: Tensor, out: Tensor, sums: Tensor | None) -> None:
    torch.mm(for_mm(a.T), for_mm(b), out=out)
    if sums is not None:
        torch.sum(b, 0, out=sums)
