"""The typed products on the CPU. `reference.matmul` defines them."""

import sys
from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.reference import matmul as reference

_NATIVE_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)

# BLAS pulls ahead of our kernel once all three sides of a product are longer than this.
_BLAS_SIDE = 384
# BLAS adds up its blocks one after another, so the error of a much longer sum would grow.
_BLAS_SUM_ROWS = 16_384
# A strip of this many rows stays in the cache while it is transposed.
_MIRROR_ROWS = 64

# A list costs a Python step for each pair in any case, so BLAS serves them one by one.
grouped_matmul = reference.grouped_matmul
grouped_outer = reference.grouped_outer
batched_syrk = reference.batched_syrk


def segment_matmul(
    x: Tensor,
    ptr: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    x_index: Tensor | None = None,
    out_index: Tensor | None = None,
) -> Tensor:
    if x.dtype not in _NATIVE_DTYPES:
        return reference.segment_matmul(x, ptr, weight, bias, x_index, out_index)

    out = x.new_empty(((x if x_index is None else x_index).size(0), weight.size(2)))
    limit = _native_row_limit(x, out, x_index, out_index)
    operands = x, ptr, weight, bias, out, x_index, out_index
    loader.load("cpu").segment_matmul(*operands, limit, torch.get_num_threads())
    for t, rows in _types_over(limit, ptr, x.size(0)):
        reference.linear(x[rows], weight[t], None if bias is None else bias[t], out[rows])
    return out


def segment_outer(
    a: Tensor,
    ptr: Tensor,
    b: Tensor,
    with_sums: bool,
    a_index: Tensor | None = None,
    b_index: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    if a.dtype not in _NATIVE_DTYPES:
        return reference.segment_outer(a, ptr, b, with_sums, a_index, b_index)

    types = ptr.size(0) - 1
    out = a.new_empty((types, a.size(1), b.size(1)))
    sums = a.new_empty((types, b.size(1))) if with_sums else None
    limit = _native_row_limit(a, b, a_index, b_index)
    operands = a, ptr, b, out, sums, a_index, b_index
    loader.load("cpu").segment_outer(*operands, limit, torch.get_num_threads())
    for t, rows in _types_over(limit, ptr, a.size(0)):
        total = out[t].zero_()
        for left, right in zip(
            a[rows].split(_BLAS_SUM_ROWS), b[rows].split(_BLAS_SUM_ROWS), strict=True
        ):
            total += torch.mm(left.T, right, out=torch.empty_like(total))
        if sums is not None:
            torch.sum(b[rows], dim=0, out=sums[t])
    return out, sums


def segment_syrk(x: Tensor, ptr: Tensor) -> Tensor:
    out = segment_outer(x, ptr, x, False)[0]
    for start in range(0, x.size(1), _MIRROR_ROWS):
        strip, rest = slice(start, start + _MIRROR_ROWS), slice(start + _MIRROR_ROWS, None)
        out[:, strip, strip] = reference.mirrored(out[:, strip, strip])
        out[:, rest, strip] = out[:, strip, rest].mT
    return out


def first_fall(ptr: Tensor) -> int:
    """The first i with `ptr[i + 1] < ptr[i]`, or -1."""
    return loader.load("cpu").first_fall(ptr)


def _native_row_limit(left: Tensor, right: Tensor, *indices: Tensor | None) -> int:
    """The most rows a type may have and not go to BLAS, between row widths like these."""
    suits_blas = (
        min(left.size(1), right.size(1)) > _BLAS_SIDE
        and left.element_size() >= 4  # Most CPUs have no fast BLAS for 16-bit types.
        and all(index is None for index in indices)
        and not loader.load("cpu").is_forked()  # Its threads may not have survived.
    )
    return _BLAS_SIDE if suits_blas else sys.maxsize


def _types_over(limit: int, ptr: Tensor, rows: int) -> Iterator[tuple[int, slice]]:
    if rows > limit:
        for t in (ptr.diff() > limit).nonzero().flatten().tolist():
            yield t, slice(*ptr[t : t + 2].tolist())
