"""Sums and dot products over gathered rows on CUDA. `reference.segment` defines them."""

from torch import Tensor

from pyg_lib import _native
from pyg_lib._layout import by_rows
from pyg_lib.cuda._launch import launch


def gather_sum(
    x: Tensor,
    ptr: Tensor,
    index: Tensor,
    weights: Tensor | None = None,
    mean: bool = False,
    divisor_ptr: Tensor | None = None,
) -> Tensor:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    kernel = _native.load("cuda").gather_sum
    launch(kernel, x, by_rows(x), ptr, index, weights, mean, divisor_ptr, out)
    return out


def gather_dot(
    a: Tensor, a_index: Tensor, b: Tensor, b_index: Tensor, divisor_ptr: Tensor | None
) -> Tensor:
    out = a.new_empty(a_index.shape)
    _native.load("cuda").gather_dot(by_rows(a), a_index, by_rows(b), b_index, divisor_ptr, out)
    return out
