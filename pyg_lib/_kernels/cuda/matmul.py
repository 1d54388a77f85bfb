"""The typed products on CUDA. The kernels take any layout whose rows are contiguous."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.cuda._launch import launch
from pyg_lib._kernels.layout import by_rows, by_rows_or_columns
from pyg_lib._runtime.config import config
from pyg_lib._runtime.dispatch import allows_tf32

# `Fp32` in binding.cu.
_FP32 = {"tf32": 0, "3xtf32": 1, "fma": 2}
# `Family` in problem.h.
_FAMILIES = {"sm80": 0, "auto": 1, "native": 1, "sm90": 2}


def segment_matmul(
    x: Tensor,
    ptr: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    x_index: Tensor | None = None,
    out_index: Tensor | None = None,
) -> Tensor:
    out = x.new_empty((x if x_index is None else x_index).shape[0], weight.shape[2])
    operands = (
        by_rows(x),
        ptr,
        by_rows_or_columns(weight),
        bias if bias is None else by_rows(bias),
        out,
    )
    _launch(loader.load("cuda").segment_matmul, x, *operands, x_index, out_index)
    return out


def segment_outer(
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
    operands = by_rows(a), ptr, by_rows(b), out, sums, a_index, b_index
    _launch(loader.load("cuda").segment_outer, a, *operands)
    return out, sums


def segment_syrk(x: Tensor, ptr: Tensor) -> Tensor:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1], x.shape[1])
    _launch(loader.load("cuda").segment_syrk, x, by_rows(x), ptr, out)
    return out


def batched_syrk(a: Tensor, c: Tensor | None, alpha: float, beta: float, shift: float) -> Tensor:
    out = a.new_empty(a.shape[0], a.shape[1], a.shape[1])
    operands = by_rows_or_columns(a), c if c is None else by_rows(c), alpha, beta, shift, out
    _launch(loader.load("cuda").batched_syrk, a, *operands)
    return out


def segment_matmul_backward(
    x: Tensor,
    ptr: Tensor,
    weight: Tensor | None,
    grad: Tensor,
    with_bias: bool,
    order: Tensor | None = None,
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The gradients of `x` (if there is a `weight`), the weight and the bias. It checks shapes."""
    (rows, k), m, types = x.shape, grad.shape[1], ptr.shape[0] - 1
    grads = (
        None if weight is None else grad.new_empty(rows, k),
        grad.new_empty(types, k, m),
        grad.new_empty(types, m) if with_bias else None,
    )
    operands = (
        by_rows(x),
        ptr,
        weight if weight is None else by_rows_or_columns(weight),
        by_rows(grad),
    )
    _launch(loader.load("cuda").segment_matmul_backward, grad, *operands, *grads, order)
    return grads


def grouped_matmul(
    xs: list[Tensor], weights: list[Tensor], biases: list[Tensor], outs: list[Tensor]
) -> None:
    operands = *map(by_rows, xs), *map(by_rows_or_columns, weights), *outs, *map(by_rows, biases)
    _launch(loader.load("cuda").grouped_matmul, outs[0], len(outs), *operands)


def grouped_outer(a: list[Tensor], b: list[Tensor], outs: list[Tensor], sums: list[Tensor]) -> None:
    operands = *map(by_rows, a), *map(by_rows, b), *outs, *sums
    _launch(loader.load("cuda").grouped_outer, outs[0], len(outs), *operands)


def _launch(kernel: Callable[..., int], like: Tensor, *arguments: Any) -> None:
    fp32 = "tf32" if allows_tf32() else config.fp32
    if fp32 == "auto":
        fp32 = _faster_fp32(like.get_device())
    launch(kernel, like, _FP32[fp32], _FAMILIES[config.backend], *arguments)


@functools.cache
def _faster_fp32(device: int) -> str:
    """On these cards TF32 has at most twice the rate of FMA, which three products cannot repay."""
    major, minor = torch.cuda.get_device_capability(device)
    return "fma" if (major, minor) in ((8, 6), (8, 9)) or major == 12 else "3xtf32"
