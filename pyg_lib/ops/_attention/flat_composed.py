"""The gradients of attention over a flat graph, from ops that have derivatives of their own.

Few programs need them, so each relation simply runs again on its own.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.dtypes import cast
from pyg_lib.ops._attention.attention import attention
from pyg_lib.ops._attention.flat_layer import Layer, Plan, Settings
from pyg_lib.ops._attention.flat_weights import Weights
from pyg_lib.ops._attention.operands import Operands
from pyg_lib.ops._attention.recomposed import differentiate


def composed_gradients(
    layer: Layer,
    plan: Plan,
    operands: Sequence[Tensor],
    needed: Sequence[bool],
    factors: Tensor | None,
    grads: Sequence[Any],
) -> list[Tensor | None]:
    return differentiate(lambda own: _results(layer, plan, own, factors, grads), operands, needed)


def _results(
    layer: Layer,
    plan: Plan,
    operands: Sequence[Tensor],
    factors: Tensor | None,
    grads: Sequence[Any],
) -> Iterator[tuple[Tensor, Tensor]]:
    """Of each relation whose output has a gradient, with that gradient."""
    schema, edges, count = layer.schema, plan.edges, len(layer.readers)
    roots, inputs = operands[: len(grads)], operands[layer.first_input : count]
    first_root, first_input = ([0, *accumulate(map(len, each))] for each in (roots, inputs))
    for relation, (start, end) in enumerate(pairwise([0, *accumulate(plan.lengths)])):
        source, owner = schema.sources[relation], schema.destinations[relation]
        if grads[owner] is None:
            continue
        ends = edges.source[start:end], plan.destinations.node[edges.group[start:end]]
        edge_index = torch.stack([ends[0] - first_input[source], ends[1] - first_root[owner]])
        mask, factor = (
            None if each is None else each[edges.edge_order[start:end]]
            for each in (plan.mask, factors)
        )
        own = operands[count + relation :: len(plan.lengths)]
        weights = Weights(**dict(zip(layer.fields, own, strict=True)))
        given = inputs[source], roots[owner], weights, edge_index, mask, factor
        yield _alone(layer.op, layer.settings, *given), grads[owner]


def _alone(
    op: str,
    settings: Settings,
    x: Tensor,
    root: Tensor,
    weights: Weights,
    edge_index: Tensor,
    mask: Tensor | None,
    factors: Tensor | None,
) -> Tensor:
    score, heads, width, concat, _, _, dtype, out_dtype = settings

    def linear(*tensors: Any) -> Tensor:
        return torch.nn.functional.linear(*(cast(t, dtype) for t in tensors if t is not None))

    def by_head(*tensors: Any) -> Tensor:
        return linear(*tensors).unflatten(1, (heads, width))

    key = value = by_head(x, weights.value, weights.value_bias)
    query = by_head(root, *(weights[:2] if weights.query is None else weights[2:4]))
    att = weights.att.squeeze(0) if score.kind == "gatv2" else None
    if score.kind == "dot":
        key = by_head(x, weights.key, weights.key_bias)
    elif score.kind == "additive":
        query, key = (query * weights.query_att).sum(2), (key * weights.att).sum(2)
    operands = Operands(query, key, value, att, edge_score=mask, edge_weight=factors)
    sums, _ = attention(op, operands, [edge_index], *score)
    out = cast(sums.flatten(1), out_dtype) if concat else sums.mean(1, dtype=out_dtype)
    if weights.root is not None:
        out = out + linear(root, weights.root)
    return out if weights.bias is None else out + cast(weights.bias, out_dtype)
