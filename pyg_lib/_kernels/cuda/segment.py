"""Reductions over segments of rows on CUDA. `reference` defines them.

With a `label` and a result that is not empty, `ptr` may be unchecked and int64. A bad one then
trips a device assertion, which starts with the label.
"""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.layout import by_rows


def gather_sum(
    x: Tensor,
    ptr: Tensor,
    index: Tensor | None,
    weights: Tensor | None = None,
    mean: bool = False,
    divisor_ptr: Tensor | None = None,
    label: str = "",
) -> Tensor:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    operands = by_rows(x), ptr, label, index, weights, mean, divisor_ptr, False, out
    loader.call("cuda", "gather_sum", *operands)
    return out


def gather_add(x: Tensor, ptr: Tensor, index: Tensor, out: Tensor) -> None:
    loader.call("cuda", "gather_sum", by_rows(x), ptr, "", index, None, False, None, True, out)


def gather_extreme(
    x: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None, is_max: bool, with_ties: bool
) -> tuple[Tensor, Tensor | None]:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    ties = torch.empty_like(out) if with_ties else None
    operands = by_rows(x), ptr, index, weights, is_max, out, ties
    loader.call("cuda", "gather_extreme", *operands)
    return out, ties


def gather_matches(
    x: Tensor, extremes: Tensor, shares: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None
) -> Tensor:
    out = x.new_empty(x.shape)
    operands = *map(by_rows, (x, extremes, shares)), ptr, index, weights, out
    loader.call("cuda", "gather_matches", *operands)
    return out


def gather_dot(
    a: Tensor, a_index: Tensor, b: Tensor, b_index: Tensor, divisor_ptr: Tensor | None
) -> Tensor:
    out = a.new_empty(a_index.shape)
    loader.load("cuda").gather_dot(by_rows(a), a_index, by_rows(b), b_index, divisor_ptr, out)
    return out


def extreme(
    x: Tensor, ptr: Tensor, index: Tensor | None, is_max: bool, with_arg: bool, label: str = ""
) -> tuple[Tensor, Tensor | None]:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    arg = torch.empty_like(out, dtype=torch.int64) if with_arg else None
    loader.call("cuda", "extreme", by_rows(x), ptr, label, index, is_max, out, arg)
    return out, arg


def product(x: Tensor, ptr: Tensor, index: Tensor | None, label: str = "") -> Tensor:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    loader.call("cuda", "product", by_rows(x), ptr, label, index, out)
    return out


def softmax(x: Tensor, ptr: Tensor, index: Tensor | None, label: str = "") -> Tensor:
    out = x.new_empty(x.shape)
    loader.call("cuda", "softmax", by_rows(x), ptr, label, index, out)
    return out


def spread(x: Tensor, ptr: Tensor, rows: int, mean: bool) -> Tensor:
    out = x.new_empty(rows, x.shape[1])
    loader.load("cuda").spread(by_rows(x), ptr, mean, out)
    return out
