"""Reductions over segments of rows on the CPU. `reference` defines them."""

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
) -> Tensor:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    operands = by_rows(x), ptr, index, weights, mean, divisor_ptr, False, out
    loader.load("cpu").gather_sum(*operands, torch.get_num_threads())
    return out


def gather_add(x: Tensor, ptr: Tensor, index: Tensor, out: Tensor) -> None:
    operands = by_rows(x), ptr, index, None, False, None, True, out
    loader.load("cpu").gather_sum(*operands, torch.get_num_threads())


def gather_extreme(
    x: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None, is_max: bool, with_ties: bool
) -> tuple[Tensor, Tensor | None]:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    ties = torch.empty_like(out) if with_ties else None
    operands = by_rows(x), ptr, index, weights, is_max, out, ties
    loader.load("cpu").gather_extreme(*operands, torch.get_num_threads())
    return out, ties


def gather_matches(
    x: Tensor, extremes: Tensor, shares: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None
) -> Tensor:
    out = x.new_empty(x.shape)
    operands = *map(by_rows, (x, extremes, shares)), ptr, index, weights, out
    loader.load("cpu").gather_matches(*operands, torch.get_num_threads())
    return out


def gather_dot(
    a: Tensor, a_index: Tensor, b: Tensor, b_index: Tensor, divisor_ptr: Tensor | None
) -> Tensor:
    out = a.new_empty(a_index.shape)
    operands = by_rows(a), a_index, by_rows(b), b_index, divisor_ptr, out
    loader.load("cpu").gather_dot(*operands, torch.get_num_threads())
    return out


def extreme(
    x: Tensor, ptr: Tensor, index: Tensor | None, is_max: bool, with_arg: bool
) -> tuple[Tensor, Tensor | None]:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    arg = torch.empty_like(out, dtype=torch.int64) if with_arg else None
    loader.load("cpu").extreme(by_rows(x), ptr, index, is_max, out, arg, torch.get_num_threads())
    return out, arg


def softmax(x: Tensor, ptr: Tensor, index: Tensor | None) -> Tensor:
    out = x.new_empty(x.shape)
    loader.load("cpu").softmax(by_rows(x), ptr, index, out, torch.get_num_threads())
    return out


def spread(x: Tensor, ptr: Tensor, rows: int, mean: bool) -> Tensor:
    out = x.new_empty(rows, x.shape[1])
    loader.load("cpu").spread(by_rows(x), ptr, mean, out, torch.get_num_threads())
    return out
