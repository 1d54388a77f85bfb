"""The typed products on CUDA. The kernels take any layout whose rows are contiguous."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_lib import _native
from pyg_lib._config import config
from pyg_lib._dispatch import allows_tf32

# `Fp32` in binding.cu.
_FP32 = {"tf32": 0, "3xtf32": 1, "fma": 2}
_MAX_STRIDE = 1 << 28  # `Matrix::kMaxStride`


def segment_matmul(x: Tensor, ptr: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out = x.new_empty(x.shape[0], weight.shape[2])
    operands = _rows(x), ptr, _rows_or_columns(weight), bias if bias is None else _rows(bias), out
    _launch(_native.load("cuda").segment_matmul, x, *operands)
    return out


def segment_outer(
    a: Tensor, ptr: Tensor, b: Tensor, with_sums: bool
) -> tuple[Tensor, Tensor | None]:
    types, width = ptr.shape[0] - 1, b.shape[1]
    out = a.new_empty(types, a.shape[1], width)
    sums = b.new_empty(types, width) if with_sums else None
    _launch(_native.load("cuda").segment_outer, a, _rows(a), ptr, _rows(b), out, sums)
    return out, sums


def segment_matmul_backward(
    x: Tensor, ptr: Tensor, weight: Tensor | None, grad: Tensor, with_bias: bool
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The gradients of `x` (if there is a `weight`), the weight and the bias. It checks shapes."""
    (rows, k), m, types = x.shape, grad.shape[1], ptr.shape[0] - 1
    grads = (
        None if weight is None else grad.new_empty(rows, k),
        grad.new_empty(types, k, m),
        grad.new_empty(types, m) if with_bias else None,
    )
    operands = _rows(x), ptr, weight if weight is None else _rows_or_columns(weight), _rows(grad)
    _launch(_native.load("cuda").segment_matmul_backward, grad, *operands, *grads)
    return grads


def grouped_matmul(
    xs: list[Tensor], weights: list[Tensor], biases: list[Tensor], outs: list[Tensor]
) -> None:
    operands = *map(_rows, xs), *map(_rows_or_columns, weights), *outs, *map(_rows, biases)
    _launch(_native.load("cuda").grouped_matmul, outs[0], len(outs), *operands)


def grouped_outer(a: list[Tensor], b: list[Tensor], outs: list[Tensor], sums: list[Tensor]) -> None:
    operands = *map(_rows, a), *map(_rows, b), *outs, *sums
    _launch(_native.load("cuda").grouped_outer, outs[0], len(outs), *operands)


def _launch(kernel: Callable[..., int], like: Tensor, *arguments: Any) -> None:
    fp32 = _FP32["tf32" if allows_tf32() else config.fp32]
    allow_sm90 = config.backend != "sm80"
    # A kernel that needs a workspace launches nothing without one, and returns its size.
    if size := kernel(None, fp32, allow_sm90, *arguments):
        kernel(like.new_empty(size, dtype=torch.uint8), fp32, allow_sm90, *arguments)


def _rows(tensor: Tensor) -> Tensor:
    """`tensor`, or a copy if its rows are not contiguous."""
    if tensor.is_contiguous():
        return tensor
    strides = tensor.stride()
    if strides[-1] == 1 and max(strides) < _MAX_STRIDE:
        return tensor
    # The gradient of a sum repeats one row, and so can its copy.
    distinct = tensor[tuple(slice(None if stride else 1) for stride in strides[:-1])]
    return distinct.contiguous().expand_as(tensor)


def _rows_or_columns(weight: Tensor) -> Tensor:
    strides = weight.stride()
    return weight if strides[-2] == 1 and strides[-1] < _MAX_STRIDE else _rows(weight)
