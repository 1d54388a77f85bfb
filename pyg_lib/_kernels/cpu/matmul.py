"""The typed products on the CPU. Integers take the reference, and large wide types take BLAS."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from pyg_lib._kernels.cpu._call import BLAS_SIDE, call, call_for_few_rows, suits_blas
from pyg_lib._kernels.native import matmul as native
from pyg_lib._kernels.protocols.matmul import Gradients
from pyg_lib._kernels.reference import matmul as reference

# BLAS adds up its blocks one after another, so the error of a much longer sum would grow.
_BLAS_SUM_ROWS = 16_384

typed_matmul = partial(native.typed_matmul, call)
batched_syrk = reference.batched_syrk


def segment_matmul(
    x: Tensor,
    ptr: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    x_index: Tensor | None = None,
    out_index: Tensor | None = None,
) -> Tensor:
    if not x.is_floating_point():
        return reference.segment_matmul(x, ptr, weight, bias, x_index, out_index)
    _, k, m = weight.shape
    if k <= BLAS_SIDE or x_index is not None or out_index is not None or not suits_blas(x, k, m):
        return native.segment_matmul(call, x, ptr, weight, bias, x_index, out_index)
    out = native.segment_matmul(call_for_few_rows, x, ptr, weight, bias)
    for t, rows in _long_types(ptr):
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
    if not a.is_floating_point():
        return reference.segment_outer(a, ptr, b, with_sums, a_index, b_index)
    if a_index is not None or b_index is not None or not suits_blas(a, a.shape[1], b.shape[1]):
        return native.segment_outer(call, a, ptr, b, with_sums, a_index, b_index)
    out, sums = native.segment_outer(call_for_few_rows, a, ptr, b, with_sums)
    for t, rows in _long_types(ptr):
        total = out[t].zero_()
        for left, right in zip(
            a[rows].split(_BLAS_SUM_ROWS), b[rows].split(_BLAS_SUM_ROWS), strict=True
        ):
            total += torch.mm(left.T, right, out=torch.empty_like(total))
        if sums is not None:
            torch.sum(b[rows], dim=0, out=sums[t])
    return out, sums


def segment_matmul_backward(
    grad: Tensor,
    x: Tensor | None,
    ptr: Tensor,
    weight: Tensor | None,
    order: Tensor | None,
    with_bias: bool,
) -> Gradients:
    saved, m = x if weight is None else weight, grad.shape[1]
    may_pay = m > BLAS_SIDE and order is None
    if may_pay and saved is not None and suits_blas(grad, saved.shape[1], m):
        return reference.segment_matmul_backward(
            grad, x, ptr, weight, order, with_bias, segment_matmul, segment_outer
        )
    return native.segment_matmul_backward(call, grad, x, ptr, weight, order, with_bias)


def segment_syrk(x: Tensor, ptr: Tensor) -> Tensor:
    if not x.is_floating_point():
        return reference.segment_syrk(x, ptr)
    return native.segment_syrk(call, x, ptr)


def _long_types(ptr: Tensor) -> Iterator[tuple[int, slice]]:
    for t in (ptr.diff() > BLAS_SIDE).nonzero().flatten().tolist():
        yield t, slice(*ptr[t : t + 2].tolist())
