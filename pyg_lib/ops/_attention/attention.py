"""`graph_attention`, and the one op that tracers see of it."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.checks import shape_of
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.dtypes import wide_dtype
from pyg_lib._runtime.modes import are_plain, has_values, is_intercepted
from pyg_lib.ops._attention.eager import attend
from pyg_lib.ops._attention.operands import Operands, Score, prepare
from pyg_lib.ops._attention.steps import Steps
from pyg_lib.ops._graph.edges import sort_edges, start_sorting
from pyg_lib.ops._graph.plan_checks import EDGE_VECTORS, check_values, name_vectors
from pyg_lib.ops.plans import EdgePlan


def graph_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    graph: Tensor | EdgePlan,
    score: Literal["dot", "additive", "gatv2"] = "dot",
    *,
    att: Tensor | None = None,
    scale: float | None = None,
    negative_slope: float = 0.2,
    edge_key: Tensor | None = None,
    edge_value: Tensor | None = None,
    edge_score: Tensor | None = None,
    edge_weight: Tensor | None = None,
    edge_type: Tensor | None = None,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """Each destination's sum of its sources' values, weighted by a softmax over its edges.

    For an edge e from s to d, and in each head, with `k = key[s] + edge_key[e]`:

        f[e] = query[d] · k                        # "dot"
        f[e] = leaky_relu(query[d] + k)            # "additive"
        f[e] = att · leaky_relu(query[d] + k)      # "gatv2"
        weights = softmax(scale * f + edge_score over the edges into d)
        out[d] = sum(dropout(weights[e] * edge_weight[e]) * (value[s] + edge_value[e]))

    A destination whose edges all score -inf, or that has none, gives zeros. Scores, weights and
    sums are kept in float32 or float64, and each run gives the same bits.

    Args:
        query: [destinations, H, C], or [destinations, H] for an additive score.
        key: [sources, H, C], or [sources, H].
        value: [sources, H, D]. All tensors with a C or D must have its dtype, except `att`.
        graph: Sources and destinations as [2, E], in any order, or their `EdgePlan`. Without a
            plan, the call synchronises a GPU once.
        score: Which f.
        att: [H, C], for "gatv2" alone.
        scale: By default 1 / sqrt(C) for "dot", and else 1.
        negative_slope: Of `leaky_relu`.
        edge_key: Features of the edges, [E, H, C] or [E, H].
        edge_value: Features of the edges, [E, H, D].
        edge_score: [E, H]. An entry of -inf masks its edge.
        edge_weight: [E, H], applied after the softmax.
        edge_type: Any integers, [E]. Each destination then has a softmax for each of them.
        dropout: The probability of dropping a weight. Pass 0 outside of training. It drops what
            `torch.dropout` would from [E, H], so a seed gives PyG's result.
        return_weights: Whether to return `weights` too: [E, H], in the order of the edges, before
            `edge_weight` and dropout. The result can be differentiated by them.

    Returns:
        [destinations, H, D], or that and the weights.

    Raises:
        RuntimeError: If a shape, dtype or device does not fit, or an id names no node.
        ValueError: For an unknown score, a missing `att`, or a dropout outside [0, 1].

    Examples:
        >>> x = torch.tensor([[[0.0]], [[2.0]], [[4.0]]])
        >>> edge_index = torch.tensor([[1, 2], [0, 0]])
        >>> graph_attention(x, x, x, edge_index).flatten()
        tensor([3., 0., 0.])
    """
    op = "graph_attention"
    operands = Operands(
        query, key, value, att, edge_key, edge_value, edge_score, edge_weight, edge_type
    )
    for position, (name, tensor) in enumerate(zip(Operands._fields, operands, strict=True)):
        if tensor is not None or position < 3:
            shape_of(op, name, tensor)  # type: ignore[arg-type]
    if not isinstance(graph, Tensor | EdgePlan):
        raise TypeError(f"{op}: 'graph' must be a tensor or an EdgePlan, but it is {graph!r}")
    numbers = {
        "scale": 1 if scale is None else scale,
        "negative_slope": negative_slope,
        "dropout": dropout,
    }
    for name, number in numbers.items():
        if not isinstance(number, int | float | Real | torch.SymFloat):
            raise TypeError(f"{op}: '{name}' must be a number, but it is {number!r}")
    if not 0 <= dropout <= 1:
        raise ValueError(f"{op}: 'dropout' must lie in [0, 1], but it is {dropout}")
    vectors = graph._tensors if isinstance(graph, EdgePlan) else [graph]
    out, weights = attention(
        op, operands, vectors, score, scale, negative_slope, dropout, return_weights
    )
    return (out, weights) if return_weights else out


def attention(
    op: str,
    operands: Operands,
    graph: Sequence[Tensor],
    score: str,
    scale: float | None = None,
    slope: float = 0.2,
    dropout: float = 0.0,
    with_weights: bool = False,
) -> tuple[Tensor, Tensor]:
    """`graph` holds an `edge_index`, or a plan's vectors. Unwanted weights are empty."""
    scale = scale if scale is None else float(scale)
    options = score, scale, float(slope), float(dropout), bool(with_weights)
    if is_intercepted() or not are_plain((*operands, *graph)):
        return torch.ops.pyg._attention(op, list(graph), *options, *operands)
    operands = prepare(op, operands, graph, score)
    if len(graph) > 1:
        return _attend(op, operands, SortedEdges(*graph), *options)
    size = operands.key.shape[0], operands.query.shape[0]
    edges, finish = start_sorting(op, graph[0], size, with_sources=True)
    results = _attend(op, operands, edges, *options)
    finish()
    return results


def _attend(
    op: str,
    operands: Operands,
    edges: SortedEdges,
    score: str,
    scale: float | None,
    slope: float,
    dropout: float,
    with_weights: bool,
) -> tuple[Tensor, Tensor]:
    with without_autocast():
        if dropout != 0:
            # In the caller's order, so that a seed drops the edges that it drops in PyG.
            value, factors = operands.value, operands.edge_weight
            if factors is None:
                shape = edges.source.shape[0], value.shape[1]
                factors = value.new_ones(shape, dtype=wide_dtype(value.dtype))
            factors = torch.dropout(factors.contiguous(), dropout, True)
            operands = operands._replace(edge_weight=factors)
        if scale is None and score == "dot":
            scale = torch.sym_max(operands.key.shape[2], 1) ** -0.5
        given = op, operands, edges, Score(score, scale, slope)
        if not with_weights:
            return attend(*given), operands.value.new_empty(0)
        steps = Steps(*given)
        weights = steps.weights()
        returned = steps.as_given(weights)
        if returned.requires_grad:  # The caller may differentiate the result by them.
            weights = steps.as_sorted(returned)
        return steps.sums(weights), returned


def _registered(op: str, graph: list[Tensor], score: str, *rest: Any) -> tuple[Tensor, Tensor]:
    if len(graph) != 1:
        vectors = name_vectors(op, EDGE_VECTORS, graph)
        if all(map(has_values, graph)):
            kernels_for(graph[0]).ids.vet(check_values, op, vectors)
        graph = list(vectors.values())
    options, operands = rest[:4], prepare(op, Operands(*rest[4:]), graph, score)
    if len(graph) == 1:
        graph = sort_edges(op, graph[0], operands.key.shape[0], operands.query.shape[0])
    return _attend(op, operands, SortedEdges(*graph), score, *options)


_OPTIONAL = ", ".join(f"Tensor? {name}" for name in Operands._fields[3:])
define_composite(
    "_attention(str op, Tensor[] graph, str score, float? scale, float slope, float dropout, "
    f"bool with_weights, Tensor query, Tensor key, Tensor value, {_OPTIONAL}) -> (Tensor, Tensor)",
    _registered,
)
