"""Ways to compute a typed product, each in its best form: offsets are made beforehand."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import pyg_lib

Product = Callable[..., Tensor]


def offsets(sizes: list[int], device: torch.device) -> Tensor:
    return torch.tensor([0, *itertools.accumulate(sizes)], device=device)


def ours(sizes: list[int], device: torch.device) -> Product:
    ptr = offsets(sizes, device)
    return lambda x, weight, bias=None: pyg_lib.ops.segment_matmul(x, ptr, weight, bias)


def grouped_mm(sizes: list[int], device: torch.device) -> Product:
    ends = offsets(sizes, device)[1:].int()
    return lambda x, weight: torch._grouped_mm(x, weight, offs=ends)


def mm_loop(sizes: list[int], device: torch.device) -> Product:
    return lambda x, weight: _Loop.apply(x, weight, sizes)


class _Loop(torch.autograd.Function):
    """Each `mm` writes straight into its slice, in backward too: autograd's would concatenate."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.sizes = sizes
        return _multiply(x, weight, sizes)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        grad_weight = torch.empty_like(weight)
        parts = x.T.split(ctx.sizes, dim=1), grad.split(ctx.sizes), grad_weight.unbind()
        for left, right, out in zip(*parts, strict=True):
            torch.mm(left, right, out=out)
        return _multiply(grad, weight.mT, ctx.sizes), grad_weight, None


def _multiply(x: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
    out = x.new_empty(x.size(0), weight.size(2))
    for rows, matrix, part in zip(x.split(sizes), weight.unbind(), out.split(sizes), strict=True):
        torch.mm(rows, matrix, out=part)
    return out
