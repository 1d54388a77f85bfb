"""The gradients of attention over a flat graph, straight on the kernels."""

from collections.abc import Sequence
from itertools import accumulate, compress
from operator import mul
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.dtypes import cast
from pyg_lib.ops._aggregate.flat_graph import upload
from pyg_lib.ops._aggregate.joined import unstack
from pyg_lib.ops._attention.flat_forward import Side
from pyg_lib.ops._attention.flat_layer import Kept, Layer
from pyg_lib.ops._attention.flat_weights import Stacks
from pyg_lib.ops._attention.pair_rows import Nodes


def backward(
    side: Side, features: Sequence[Tensor], kept: Kept, needs: Sequence[bool], grads: Sequence[Any]
) -> list[Tensor | None]:
    """Of each operand. What it gives one that no output with a gradient depends on is void."""
    layer, plan = side.layer, side.plan
    settings, count = layer.settings, len(features)
    x, roots = layer.nodes(features, any(needs[:count]))
    stacks = Stacks({f: kept.pop(f) for f in layer.fields}, settings.dtype, any(needs[count:]))

    of_query = side.backward(x, _of_pairs(side, roots, grads), stacks, kept)
    if settings.score.kind == "additive":
        fields = "query_att", stacks.query
        roots.score_backward(plan.destinations, kept["query_probes"], stacks, fields, of_query)
    else:
        roots.project_backward(plan.destinations, stacks, stacks.query, of_query)
    del of_query
    if "root" in layer.fields:
        _through_roots(layer, roots, features, stacks, grads)
    elif "bias" in layer.fields and stacks.needs_grad:
        _through_biases(stacks, grads)

    found: list[Tensor | None] = []
    for nodes in (x,) if x is roots else (roots, x):
        found += nodes.separate_grads(features[len(found)].dtype)
    for field in layer.fields:
        if (grad := stacks.grads.get(field)) is None:
            found += [None] * len(plan.lengths)
        elif field in ("root", "bias"):  # Clipping would scale a shared gradient twice.
            found += unstack(grad.index_select(0, plan.owners))
        else:
            found += unstack(grad)
    return found


def _of_pairs(side: Side, roots: Nodes, grads: Sequence[Any]) -> Tensor:
    """The outputs' gradients are never joined. A missing one is one row of zeros, repeated."""
    settings, parts = side.layer.settings, grads
    if any(grad is None for grad in grads):
        like = next(grad for grad in grads if grad is not None)
        zeros = like.new_zeros(like.shape[1])
        pairs = zip(grads, roots.rows, strict=False)
        parts = [zeros.expand(rows, -1) if grad is None else grad for grad, rows in pairs]
    grad = roots.kernels.attention.take_rows(parts, side.plan.destinations.node)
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


def _through_biases(stacks: Stacks, grads: Sequence[Any]) -> None:
    sums = [None if grad is None else grad.sum(0) for grad in grads]
    void = next(each for each in sums if each is not None)
    stacks.add_grad("bias", torch.stack([void if each is None else each for each in sums]))
