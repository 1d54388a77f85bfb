"""The two passes of `relational_matmul`."""

import math

import torch
from torch import Tensor

from pyg_lib._kernels.layout import by_rows, by_rows_or_columns
from pyg_lib._kernels.native.matmul import Call
from pyg_lib._kernels.protocols.matmul import Gradients
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import widened


def relational_matmul(
    call: Call, x: Tensor, weight: Tensor, edge_weight: Tensor | None, index: PairIndex, mean: bool
) -> tuple[Tensor, Tensor]:
    shape = weight.shape
    m = shape[2] if len(shape) == 3 else shape[1] * shape[3]
    sums = x.new_empty(index.destination.shape[0], x.shape[1])
    out = x.new_empty(index.destination_ptr.shape[0] - 1, m)
    factors = None if edge_weight is None else index.by_pair(edge_weight)
    if not (x.is_contiguous() and weight.is_contiguous()):
        x, weight = by_rows(x), by_rows_or_columns(weight)
    call(
        "relational_matmul", x, x, weight, factors, mean,
        index.pair_ptr, index.source, index.relation_ptr, index.destination_ptr,
        index.destination_order, sums, out,
    )  # fmt: skip
    return out, sums


def relational_matmul_backward(
    call: Call,
    grad: Tensor,
    x: Tensor | None,
    sums: Tensor | None,
    weight: Tensor | None,
    edge_weight: Tensor | None,
    index: PairIndex,
    mean: bool,
    with_x: bool,
    weight_shape: tuple[int, ...],
) -> Gradients:
    grad_x = grad_weight = dots = factors = None
    if sums is not None:
        grad_weight, sums = grad.new_empty(*weight_shape), by_rows(sums)
    if weight is not None:
        weight = by_rows_or_columns(weight)
        if with_x:
            grad_x = grad.new_empty(index.source_ptr.shape[0] - 1, math.prod(weight_shape[1:-1]))
            factors = None if edge_weight is None else index.by_source(edge_weight)
        if x is not None:
            dots, x = torch.empty_like(index.source, dtype=grad.dtype), by_rows(x)
    call(
        "relational_matmul_backward", grad, by_rows(grad), x, sums, weight, factors,
        index.pair_ptr if mean else None, index.source, index.pair, index.source_ptr,
        index.source_pair, index.relation_ptr, index.destination, grad_x, grad_weight, dots,
    )  # fmt: skip
    return grad_x, grad_weight, None if dots is None else index.as_given(dots)


def diagonal_matmul(
    call: Call, x: Tensor, weight: Tensor, edge_weight: Tensor | None, index: PairIndex, mean: bool
) -> Tensor:
    out = x.new_empty(index.destination_ptr.shape[0] - 1, x.shape[1])
    operands = by_rows(x), by_rows(weight.flatten(1)), out
    call("diagonal_matmul", x, *_graph(index, edge_weight, mean), *operands)
    return out


def diagonal_matmul_backward(
    call: Call,
    grad: Tensor,
    x: Tensor | None,
    weight: Tensor | None,
    edge_weight: Tensor | None,
    index: PairIndex,
    mean: bool,
) -> tuple[Tensor | None, Tensor | None]:
    grad_x = grad_weight = None
    if weight is not None:
        grad_x = grad.new_empty(index.source_ptr.shape[0] - 1, grad.shape[1])
        weight = by_rows(weight.flatten(1))
    if x is not None:
        grad_weight = grad.new_empty(index.relation_ptr.shape[0] - 1, grad.shape[1], 1, 1)
        x = by_rows(x)
    call(
        "diagonal_matmul_backward", grad, *_graph(index, edge_weight, mean), index.source_ptr,
        index.source_order, by_rows(grad), x, weight, grad_x,
        None if grad_weight is None else grad_weight.flatten(1),
    )  # fmt: skip
    return grad_x, grad_weight


def _graph(index: PairIndex, edge_weight: Tensor | None, mean: bool) -> tuple[object, ...]:
    """`Graph` in diagonal.cpp."""
    factors = None if edge_weight is None else widened(index.by_pair(edge_weight))
    return *index[1:4], *index[7:9], factors, mean
