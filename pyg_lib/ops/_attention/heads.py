"""Dot products along the edges and weighted sums over them, for each head."""

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.checks import MOST_IDS, check_count
from pyg_lib._runtime.dtypes import cast, widened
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

# The same where all heads read the whole row of a source, and the groups are few and long.
_rows_form = Form(
    "graph_attention",
    [
        Operand("weights", ("edges", "heads"), is_wide=True),
        Operand("x", ("sources", "width")),
        Operand("sums", ("pairs", "heads", "width")),
    ],
    EDGE_VECTORS,
    follows_autocast=False,
)


def _dot_rows(x: Tensor, sums: Tensor, *edges: Tensor) -> Tensor:
    _, ptr, source, *_ = edges
    return widened(kernels_for(x).matmul.segment_matmul(x, ptr, sums.mT, None, x_index=source))


def _sum_rows_by_source(weights: Tensor, sums: Tensor, *edges: Tensor) -> Tensor:
    if weights.numel() > MOST_IDS:
        check_count(_rows_form.op, "the number of scores", weights.numel(), is_final=True)
    kernels, walk = kernels_for(sums).typed_attention, SortedEdges(*edges).by_source()
    return cast(kernels.sum_over_heads(weights, widened(sums), walk), sums.dtype)


def _sum_rows(weights: Tensor, x: Tensor, *edges: Tensor) -> Tensor:
    (_, ptr, source, *_), factors = edges, cast(weights, x.dtype)
    return kernels_for(x).matmul.segment_outer(factors, ptr, x, False, b_index=source)[0]


dot_rows = _rows_form.define(0, _dot_rows)
sum_rows_by_source = _rows_form.define(1, _sum_rows_by_source)
sum_rows = _rows_form.define(2, _sum_rows)
