"""The passes of `relational_matmul`: edges are summed into pairs, and pairs into destinations."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from pyg_lib._kernels.protocols.matmul import Gradients
from pyg_lib._kernels.reference import blocks, matmul, segment, triples
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import wide_dtype


def relational_matmul(
    x: Tensor,
    weight: Tensor,
    edge_weight: Tensor | None,
    index: PairIndex,
    mean: bool,
    gather_sum: Callable[..., Tensor] = segment.gather_sum,
    segment_matmul: Callable[..., Tensor] = matmul.segment_matmul,
) -> tuple[Tensor, Tensor]:
    """Another backend may bring its own steps."""
    factors = None if edge_weight is None else index.by_pair(edge_weight)
    sums = gather_sum(x, index.pair_ptr, index.source, factors, mean)
    if weight.dim() == 4:
        products = _block_matmul(sums, index.relation_ptr, weight)
    else:
        products = segment_matmul(sums, index.relation_ptr, weight, None)
    return gather_sum(products, index.destination_ptr, index.destination_order), sums


def relational_matmul_backward(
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
    ptr, divisor_ptr = index.relation_ptr, index.pair_ptr if mean else None
    grad_x = grad_weight = grad_edge_weight = None
    if sums is not None and len(weight_shape) == 4:
        rows = grad[index.destination].unflatten(1, weight_shape[1::2])
        grad_weight = blocks.block_outer(sums.unflatten(1, weight_shape[1:3]), ptr, rows)
    elif sums is not None:
        grad_weight, _ = matmul.segment_outer(sums, ptr, grad, False, b_index=index.destination)
    if weight is not None:
        if weight.dim() == 4:
            grad_sums = _block_matmul(grad[index.destination], ptr, weight.mT)
        else:
            grad_sums = matmul.segment_matmul(grad, ptr, weight.mT, None, x_index=index.destination)
        if with_x:
            factors = None if edge_weight is None else index.by_source(edge_weight)
            grad_x = segment.gather_sum(
                grad_sums, index.source_ptr, index.source_pair, factors, False, divisor_ptr
            )
        if x is not None:
            grad_edge_weight = index.as_given(
                segment.gather_dot(x, index.source, grad_sums, index.pair, divisor_ptr)
            )
    return grad_x, grad_weight, grad_edge_weight


def diagonal_matmul(
    x: Tensor, weight: Tensor, edge_weight: Tensor | None, index: PairIndex, mean: bool
) -> Tensor:
    weights, (destination, relation) = _weights(edge_weight, index, mean, x), index.of_edges()
    count = len(index.destination_ptr) - 1
    return triples.sums(weights, x, index.source, weight.flatten(1), relation, destination, count)


def diagonal_matmul_backward(
    grad: Tensor,
    x: Tensor | None,
    weight: Tensor | None,
    edge_weight: Tensor | None,
    index: PairIndex,
    mean: bool,
) -> tuple[Tensor | None, Tensor | None]:
    weights, (destination, relation) = _weights(edge_weight, index, mean, grad), index.of_edges()
    add, grad_x, grad_weight = partial(triples.sums, weights, grad, destination), None, None
    if weight is not None:
        grad_x = add(weight.flatten(1), relation, index.source, len(index.source_ptr) - 1)
    if x is not None:
        grad_weight = add(x, index.source, relation, len(index.relation_ptr) - 1)[..., None, None]
    return grad_x, grad_weight


def _weights(
    edge_weight: Tensor | None, index: PairIndex, mean: bool, like: Tensor
) -> Tensor | None:
    factors = None if edge_weight is None else index.by_pair(edge_weight)
    return index.weights(factors, mean, wide_dtype(like.dtype))


def _block_matmul(x: Tensor, ptr: Tensor, weight: Tensor) -> Tensor:
    return blocks.block_matmul(x.unflatten(1, weight.shape[1:3]), ptr, weight).flatten(1)
