"""Attention over edges, on so few edges or columns at a time that they take little memory."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_lib._kernels.reference.segment import gather_sum
from pyg_lib._kernels.types.edges import SortedEdges, Walk
from pyg_lib._kernels.types.heads import Mixture, Relations
from pyg_lib._runtime.dtypes import widened

_BATCH_ELEMENTS = 1 << 22


def take(numbers: Tensor, order: Tensor) -> Tensor:
    return numbers.detach().index_select(0, order).contiguous()


def dot_scores(key: Tensor, query: Tensor, edges: SortedEdges) -> Tensor:
    key, query = key.detach(), query.detach()
    return _scores(key, edges.source, edges.group, lambda k, group: k * query[group])


def leaky_scores(
    key: Tensor,
    query: Tensor,
    edges: SortedEdges,
    att: Tensor,
    slope: float,
    relations: Relations | None = None,
) -> Tensor:
    key, query, att = key.detach(), query.detach(), att.detach()

    def terms_of(keys: Tensor, group: Tensor) -> Tensor:
        factors = att if relations is None else att[relations.of_queries[group]]
        return factors * leaky_relu(keys + query[group], slope)

    return _scores(key, edges.source, edges.group, terms_of)


def leaky_gradients(
    grad: Tensor,
    key: Tensor,
    query: Tensor,
    edges: SortedEdges,
    att: Tensor,
    slope: float,
    onto: Tensor | None = None,
    relations: Relations | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    grad, key, query, att = (each.detach() for each in (grad, key, query, att))
    grad_key, grad_query = key.new_empty(key.shape), query.new_empty(query.shape)
    grad_att = att.new_empty((att if relations is None else query).shape)
    size = _BATCH_ELEMENTS // max(grad.numel(), 1) + 1
    for first in range(0, att.shape[-1], size):
        some = ..., slice(first, first + size)
        inner = widened(key[some][edges.source]) + query[some][edges.group]
        terms = grad.unsqueeze(2) * inner.new_ones(()).where(inner > 0, slope)
        if relations is None:
            grad_att[some], factors = (terms * inner).sum(0), att[some]
        else:
            shares = gather_sum((terms * inner).flatten(1), edges.group_ptr, None)
            grad_att[some] = shares.view_as(grad_att[some])
            factors = att[some][relations.of_queries[edges.group]]
        terms = (terms * factors).flatten(1)
        for out, (ptr, _, edge) in (grad_key, edges.by_source()), (grad_query, edges.by_group()):
            out[some] = gather_sum(terms, ptr, edge).view_as(out[some])
    return grad_key if onto is None else onto.add_(grad_key), grad_query, grad_att


def weighted_sums(weights: Tensor, x: Tensor, walk: Walk) -> Tensor:
    out = x.new_empty(len(walk.ptr) - 1, *x.shape[1:])
    for head, factors in enumerate(weights.detach().T):
        factors = factors if walk.edge is None else factors[walk.edge]
        out[:, head] = gather_sum(x[:, head], walk.ptr, walk.other, factors)
    return out


def weighted_gradients(
    grad: Tensor, weights: Tensor, x: Tensor, edges: SortedEdges
) -> tuple[Tensor, Tensor]:
    return dot_scores(x, grad, edges), weighted_sums(weights, grad, edges.by_source())


def take_from_parts(parts: Sequence[Tensor], index: Tensor) -> Tensor:
    return _joined(parts).index_select(0, index)


def pool_dots(parts: Sequence[Tensor], source: Tensor, probes: Tensor, group: Tensor) -> Tensor:
    query = probes.detach()
    key = _joined(parts).unsqueeze(1).expand(-1, probes.shape[1], -1)
    return _scores(key, source, group, lambda k, group: k * query[group])


def pool(parts: Sequence[Tensor], source: Tensor, ptr: Tensor, weights: Tensor) -> Tensor:
    x = _joined(parts)
    return torch.stack([gather_sum(x, ptr, source, factors) for factors in weights.detach().T], 1)


def unpool(mixtures: Sequence[Mixture], ptr: Tensor, order: Tensor, onto: Tensor | None) -> Tensor:
    like = mixtures[0].rows
    sums = widened(like.new_zeros(len(ptr) - 1, like.shape[2]))
    for weights, rows, group in mixtures:
        for factors, x in zip(weights.detach()[order].T, rows.detach().unbind(1), strict=True):
            sums += gather_sum(widened(x), ptr, group[order], factors)
    return sums.to(like.dtype) if onto is None else onto.add_(sums)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(tuple(parts)).detach()


def _scores(
    key: Tensor, source: Tensor, group: Tensor, terms_of: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`terms_of` takes the keys of some edges, and their groups."""
    size = _BATCH_ELEMENTS // (key[:1].numel() + 1) + 1
    batches = zip(source.split(size), group.split(size), strict=True)
    sums = [terms_of(widened(key[sources]), groups).sum(2) for sources, groups in batches]
    return torch.cat(sums).contiguous()
