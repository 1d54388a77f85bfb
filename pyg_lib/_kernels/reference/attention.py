"""Attention over edges, on so few edges or columns at a time that they take little memory."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_lib._kernels.reference.segment import gather_sum
from pyg_lib._kernels.types.edges import SortedEdges, Walk
from pyg_lib._runtime.dtypes import widened

_BATCH_ELEMENTS = 1 << 22


def take(numbers: Tensor, order: Tensor) -> Tensor:
    return numbers.detach().index_select(0, order).contiguous()


def dot_scores(key: Tensor, query: Tensor, edges: SortedEdges) -> Tensor:
    return _scores(key, query, edges, torch.mul)


def leaky_scores(
    key: Tensor, query: Tensor, edges: SortedEdges, att: Tensor, slope: float
) -> Tensor:
    return _scores(key, query, edges, lambda k, q: att.detach() * leaky_relu(k + q, slope))


def leaky_gradients(
    grad: Tensor,
    key: Tensor,
    query: Tensor,
    edges: SortedEdges,
    att: Tensor,
    slope: float,
    onto: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    grad, key, query, att = (each.detach() for each in (grad, key, query, att))
    grad_key, grad_query, grad_att = (each.new_empty(each.shape) for each in (key, query, att))
    size = _BATCH_ELEMENTS // max(grad.numel(), 1) + 1
    for first in range(0, att.shape[1], size):
        some = ..., slice(first, first + size)
        inner = widened(key[some][edges.source]) + query[some][edges.group]
        terms = grad.unsqueeze(2) * inner.new_ones(()).where(inner > 0, slope)
        grad_att[some] = (terms * inner).sum(0)
        terms = (terms * att[some]).flatten(1)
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


def _scores(
    key: Tensor, query: Tensor, edges: SortedEdges, terms_of: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    key, query, size = key.detach(), query.detach(), _BATCH_ELEMENTS // (key[:1].numel() + 1) + 1
    batches = zip(edges.source.split(size), edges.group.split(size), strict=True)
    sums = [terms_of(widened(key[source]), query[group]).sum(2) for source, group in batches]
    return torch.cat(sums).contiguous()
