"""Dot products along the edges and weighted sums over them, for each head."""

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib.ops._graph.plan_checks import EDGE_VECTORS
from pyg_lib.ops._graph.trilinear import Form, Operand

# The sum over edges and heads of weights[e, h] * (x[source[e], h] · sums[group[e], h]).
_form = Form(
    "graph_attention",
    [
        Operand("weights", ("edges", "heads"), is_wide=True),
        Operand("x", ("sources", "heads", "width")),
        Operand("sums", ("pairs", "heads", "width")),
    ],
    EDGE_VECTORS,
    follows_autocast=False,
)


def _dot_heads(x: Tensor, sums: Tensor, *edges: Tensor) -> Tensor:
    return kernels_for(x).attention.dot_scores(x, sums, SortedEdges(*edges))


def _sum_heads_by_source(weights: Tensor, sums: Tensor, *edges: Tensor) -> Tensor:
    return kernels_for(sums).attention.weighted_sums(weights, sums, SortedEdges(*edges).by_source())


def _sum_heads(weights: Tensor, x: Tensor, *edges: Tensor) -> Tensor:
    return kernels_for(x).attention.weighted_sums(weights, x, SortedEdges(*edges).by_group())


def _both_gradients(
    weights: Tensor, x: Tensor, sums: Tensor, *edges: Tensor
) -> tuple[Tensor, Tensor]:
    return kernels_for(x).attention.weighted_gradients(sums, weights, x, SortedEdges(*edges))


dot_heads = _form.define(0, _dot_heads)
sum_heads_by_source = _form.define(1, _sum_heads_by_source)
sum_heads = _form.define(2, _sum_heads, _both_gradients)
