"""A reduction of sorted edges and its gradients, straight on the kernels.

`factors` are the edges' weights, in their sorted order.
"""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges

REDUCTIONS = ("sum", "mean", "max", "min")
EXTREMES = ("max", "min")
_BATCH_ELEMENTS = 1 << 22


def reduce_forward(
    x: Tensor, edges: SortedEdges, factors: Tensor | None, reduce: str, for_backward: bool
) -> tuple[Tensor, Tensor | None]:
    """A row for each group, and the ties that the gradients of an extreme need."""
    gather = kernels_for(x).gather
    if reduce in EXTREMES:
        is_max = reduce == "max"
        return gather.gather_extreme(
            x, edges.group_ptr, edges.source, factors, is_max, for_backward
        )
    return gather.gather_sum(x, edges.group_ptr, edges.source, factors, reduce == "mean"), None


def sum_gradient(grad: Tensor, edges: SortedEdges, factors: Tensor | None, mean: bool) -> Tensor:
    """Of the sources."""
    return kernels_for(grad).gather.gather_sum(
        grad,
        edges.source_ptr,
        edges.source_group,
        _by_source(factors, edges),
        divisor_ptr=edges.group_ptr if mean else None,
    )


def extreme_gradient(
    shares: Tensor, edges: SortedEdges, factors: Tensor | None, x: Tensor, out: Tensor
) -> Tensor:
    """Of the sources. `shares` is the gradient of `out`, divided by the ties."""
    by_source = edges.source_ptr, edges.source_group, _by_source(factors, edges)
    return kernels_for(x).gather.gather_matches(x, out, shares, *by_source)


def extreme_gradient_of_factors(
    shares: Tensor, edges: SortedEdges, factors: Tensor, x: Tensor, out: Tensor
) -> Tensor:
    size, parts = _BATCH_ELEMENTS // max(x.shape[1], 1) + 1, []
    for source, group, factor in zip(
        *(t.split(size) for t in (edges.source, edges.group, factors)), strict=True
    ):
        rows = x.index_select(0, source)
        matches = rows * factor.unsqueeze(1) == out.index_select(0, group)
        parts.append((matches * shares.index_select(0, group) * rows).sum(1))
    return torch.cat(parts)


def _by_source(factors: Tensor | None, edges: SortedEdges) -> Tensor | None:
    return None if factors is None else factors.index_select(0, edges.source_order)
