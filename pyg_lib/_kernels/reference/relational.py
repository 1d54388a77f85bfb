"""The passes of `relational_matmul`: edges are summed into pairs, and pairs into destinations."""

from collections.abc import Callable

from torch import Tensor

from pyg_lib._kernels.protocols.matmul import Gradients
from pyg_lib._kernels.reference import matmul, segment
from pyg_lib._kernels.types.pairs import PairIndex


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
) -> Gradients:
    ptr, divisor_ptr = index.relation_ptr, index.pair_ptr if mean else None
    grad_x = grad_weight = grad_edge_weight = None
    if sums is not None:
        grad_weight, _ = matmul.segment_outer(sums, ptr, grad, False, b_index=index.destination)
    if weight is not None:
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
