"""The gradients of attention over a flat graph, straight on the kernels."""

from collections.abc import Sequence
from itertools import accumulate, compress
from operator import mul
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dtypes import cast, wide_dtype
from pyg_lib.ops._aggregate.tables import upload
from pyg_lib.ops._attention.flat_forward import Side
from pyg_lib.ops._attention.flat_layer import Kept, Layer
from pyg_lib.ops._attention.flat_weights import Stacks
from pyg_lib.ops._attention.pair_rows import Nodes


def backward(
    side: Side, features: Sequence[Tensor], kept: Kept, needs: Sequence[bool], grads: Sequence[Any]
) -> list[Tensor | None]:
    """Of each operand. What it gives one that no output with a gradient depends on is void."""
    layer, plan = side.layer, side.plan
    settings, count, relations = layer.settings, len(features), len(plan.lengths)
    used, for_features, live = [int(grad is not None) for grad in grads], any(needs[:count]), None
    if for_features and not all(used):
        (live,) = upload([layer.schema.of_destinations(used)], features[0])
    x, roots = layer.nodes(features, for_features, live)
    stacks = Stacks({f: kept.pop(f) for f in layer.fields}, settings.dtype, any(needs[count:]))

    parts = _with_zeros(grads, roots.rows)
    if "bias" in layer.fields and "root" not in layer.fields and stacks.needs_grad:
        stacks.add_grad("bias", _totals(parts, plan.ptr))
    of_query = side.backward(x, _of_pairs(side, parts), stacks, kept)
    if settings.score.kind == "additive":
        fields = "query_att", stacks.query
        roots.score_backward(plan.destinations, kept["query_probes"], stacks, fields, of_query)
    else:
        roots.project_backward(plan.destinations, stacks, stacks.query, of_query)
    del of_query
    if "root" in layer.fields:
        _through_roots(layer, roots, features, stacks, grads)

    found: list[Tensor | None] = []
    for nodes in (x,) if x is roots else (roots, x):
        found += nodes.separate_grads(features[len(found)].dtype)
    for field in layer.fields:
        if (grad := stacks.grads.get(field)) is None:
            found += [None] * relations
            continue
        if field in ("root", "bias"):  # Clipping would scale a shared gradient twice.
            grad = grad.index_select(0, plan.owners)
        _, length, *rest = stacks.stacks[field].shape
        found += grad.view(relations * length, *rest).unsafe_split_with_sizes([length] * relations)
    return found


def _with_zeros(grads: Sequence[Any], rows: Sequence[int]) -> Sequence[Tensor]:
    """The outputs' gradients are never joined. A missing one is one row of zeros, repeated."""
    if all(grad is not None for grad in grads):
        return grads
    like = next(grad for grad in grads if grad is not None)
    zeros, pairs = like.new_zeros(like.shape[1]), zip(grads, rows, strict=False)
    return [zeros.expand(count, -1) if grad is None else grad for grad, count in pairs]


def _totals(parts: Sequence[Tensor], ptr: Tensor) -> Tensor:
    """Of each part's rows, in launches that do not grow with the parts."""
    rows = sum(part.shape[0] for part in parts)
    each = torch.arange(rows, dtype=ptr.dtype, device=ptr.device)
    ones = ptr.new_ones(rows, 1, dtype=wide_dtype(parts[0].dtype))
    return kernels_for(ptr).attention.pool(parts, each, ptr, ones)


def _of_pairs(side: Side, parts: Sequence[Tensor]) -> Tensor:
    settings, node = side.layer.settings, side.plan.destinations.node
    grad = kernels_for(node).attention.take_from_parts(parts, node)
    if settings.concat:
        return cast(grad, settings.dtype)
    return cast(grad.div_(settings.heads), settings.dtype).repeat(1, settings.heads)


def _through_roots(
    layer: Layer, roots: Nodes, features: Sequence[Tensor], stacks: Stacks, grads: Sequence[Any]
) -> None:
    """An output without a gradient has no rows here."""
    used, dtype = [grad is not None for grad in grads], layer.settings.dtype
    offsets = [0, *accumulate(map(mul, roots.rows, used))]
    grad = Nodes(list(compress(grads, used)), dtype, False)
    x = None
    if stacks.needs_grad:
        own = roots if all(used) else Nodes(list(compress(features, used)), dtype, False)
        x = own.joined()[: offsets[-1]]
    terms, of_root, of_bias = roots.kernels.matmul.segment_matmul_backward(
        grad.joined(), x, upload([offsets], features[0])[0],
        stacks.weight("root").mT if roots.needs_grad else None, None, "bias" in layer.fields,
    )  # fmt: skip
    if of_root is not None:
        stacks.add_grad("root", of_root.mT)
    if of_bias is not None:
        stacks.add_grad("bias", of_bias)
    if terms is not None:
        pieces = list(compress(roots.separate_grads(dtype), used))
        torch._foreach_add_(pieces, terms.unsafe_split_with_sizes(grad.rows))
