"""The typed products. They allocate the results, and bring the operands into layouts by rows.

The usual layout is asked for in place, since each Python call shows in a small product's time.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.layout import by_rows, by_rows_or_columns
from pyg_lib._kernels.protocols.matmul import Gradients

Call = Callable[..., None]
"""Takes the name of a function, a tensor on its device, and its arguments after the options."""


def segment_matmul(
    call: Call,
    x: Tensor,
    ptr: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    x_index: Tensor | None = None,
    out_index: Tensor | None = None,
) -> Tensor:
    out = x.new_empty((x if x_index is None else x_index).shape[0], weight.shape[2])
    if not (x.is_contiguous() and weight.is_contiguous() and bias is None):
        x, weight, bias = _laid_out(x, weight, bias)
    call("segment_matmul", x, x, ptr, weight, bias, out, x_index, out_index)
    return out


def segment_outer(
    call: Call,
    a: Tensor,
    ptr: Tensor,
    b: Tensor,
    with_sums: bool,
    a_index: Tensor | None = None,
    b_index: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    types, width = ptr.shape[0] - 1, b.shape[1]
    out = a.new_empty(types, a.shape[1], width)
    sums = b.new_empty(types, width) if with_sums else None
    call("segment_outer", a, by_rows(a), ptr, by_rows(b), out, sums, a_index, b_index)
    return out, sums


def segment_syrk(call: Call, x: Tensor, ptr: Tensor) -> Tensor:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1], x.shape[1])
    call("segment_syrk", x, by_rows(x), ptr, out)
    return out


def typed_matmul(
    call: Call, x: Tensor, types: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    count, _, width = weight.shape
    rows = x.shape[0]
    order = types.new_empty(rows, dtype=torch.int32)
    out, ptr = x.new_empty(rows, width), order.new_empty(count + 1)
    if not (x.is_contiguous() and weight.is_contiguous() and bias is None):
        x, weight, bias = _laid_out(x, weight, bias)
    call("typed_matmul", x, x, types, weight, bias, out, ptr, order)
    return out, ptr, order


def segment_matmul_backward(
    call: Call,
    grad: Tensor,
    x: Tensor | None,
    ptr: Tensor,
    weight: Tensor | None,
    order: Tensor | None,
    with_bias: bool,
) -> Gradients:
    (rows, m), types = grad.shape, ptr.shape[0] - 1
    grad_x = grad_weight = grad_bias = None
    if weight is not None:
        grad_x = grad.new_empty(rows, weight.shape[1])
        weight = weight if weight.is_contiguous() else by_rows_or_columns(weight)
    if x is not None:
        grad_weight, x = (
            grad.new_empty(types, x.shape[1], m),
            x if x.is_contiguous() else by_rows(x),
        )
        grad_bias = grad.new_empty(types, m) if with_bias else None
    if not (
        grad.is_contiguous() and ptr.is_contiguous() and (order is None or order.is_contiguous())
    ):
        grad, ptr, order = (
            by_rows(grad),
            ptr.contiguous(),
            order if order is None else order.contiguous(),
        )
    call(
        "segment_matmul_backward", grad, grad, x, ptr, weight, order, grad_x, grad_weight, grad_bias
    )
    return grad_x, grad_weight, grad_bias


def _laid_out(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
    return by_rows(x), by_rows_or_columns(weight), bias if bias is None else by_rows(bias)
