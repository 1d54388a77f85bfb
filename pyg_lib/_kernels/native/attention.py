"""Attention over edges. The kernels take the heads of a node as one row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.layout import by_rows
from pyg_lib._kernels.native.matmul import Call
from pyg_lib._kernels.types.edges import SortedEdges, Walk
from pyg_lib._kernels.types.heads import Mixture, Relations
from pyg_lib._runtime.dtypes import wide_dtype

_MOST_PARTS = 32  # `GatheredParts::kMost`


class Attention:
    def __init__(self, call: Call) -> None:
        self.call = call

    def take(self, numbers: Tensor, order: Tensor) -> Tensor:
        out = numbers.new_empty(order.shape[0], numbers.shape[1])
        self.call("take_numbers", numbers, numbers, order, out)
        return out

    def dot_scores(self, key: Tensor, query: Tensor, edges: SortedEdges) -> Tensor:
        return self._scores(key, query, edges, None, None, 0.0)

    def leaky_scores(
        self,
        key: Tensor,
        query: Tensor,
        edges: SortedEdges,
        att: Tensor,
        slope: float,
        relations: Relations | None = None,
    ) -> Tensor:
        of_queries = None if relations is None else relations.of_queries
        return self._scores(key, query, edges, _aligned(att), of_queries, slope)

    def leaky_gradients(
        self,
        grad: Tensor,
        key: Tensor,
        query: Tensor,
        edges: SortedEdges,
        att: Tensor,
        slope: float,
        onto: Tensor | None = None,
        relations: Relations | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        grad_key = key.new_empty(key.shape) if onto is None else onto
        grad_query = query.new_empty(query.shape)
        grad_att = att.new_empty((att if relations is None else query).shape)
        keys, queries, both = _rows(key), _rows(query), (grad.contiguous(), _aligned(att))
        of_keys, of_queries = relations or (None, None)
        self.call(
            "leaky_gradient", key, keys, queries, *edges.by_source(), *both, of_keys, slope,
            onto is not None, grad_key.flatten(1), None,
        )  # fmt: skip
        self.call(
            "leaky_gradient", key, queries, keys, *edges.by_group(), *both, of_queries, slope,
            False, grad_query.flatten(1), grad_att,
        )  # fmt: skip
        return grad_key, grad_query, grad_att

    def weighted_sums(self, weights: Tensor, x: Tensor, walk: Walk) -> Tensor:
        out = x.new_empty(walk.ptr.shape[0] - 1, *x.shape[1:])
        operands = _rows(x), *walk, weights.contiguous(), out.flatten(1)
        self.call("weighted_sums", x, *operands)
        return out

    def weighted_gradients(
        self, grad: Tensor, weights: Tensor, x: Tensor, edges: SortedEdges
    ) -> tuple[Tensor, Tensor]:
        grad_weights, grad_x = weights.new_empty(weights.shape), x.new_empty(x.shape)
        self.call(
            "weighted_gradients", x, _rows(grad), weights.contiguous(), _rows(x), edges.source,
            edges.group, *edges.by_source(), grad_weights, grad_x.flatten(1),
        )  # fmt: skip
        return grad_weights, grad_x

    def take_from_parts(self, parts: Sequence[Tensor], index: Tensor) -> Tensor:
        out = parts[0].new_empty(index.shape[0], parts[0].shape[1])
        self.call("take_from_parts", out, *_listed(parts), index, out)
        return out

    def pool_dots(
        self, parts: Sequence[Tensor], source: Tensor, probes: Tensor, group: Tensor
    ) -> Tensor:
        out = probes.new_empty(source.shape[0], probes.shape[1], dtype=wide_dtype(probes.dtype))
        self.call("pool_dots", probes, *_listed(parts), source, by_rows(probes), group, out)
        return out

    def pool(self, parts: Sequence[Tensor], source: Tensor, ptr: Tensor, weights: Tensor) -> Tensor:
        out = parts[0].new_empty(ptr.shape[0] - 1, weights.shape[1], parts[0].shape[1])
        self.call("pool", out, *_listed(parts), source, ptr, weights.contiguous(), out)
        return out

    def unpool(
        self, mixtures: Sequence[Mixture], ptr: Tensor, order: Tensor, onto: Tensor | None
    ) -> Tensor:
        like, listed = mixtures[0].rows, list[Tensor]()
        out = like.new_empty(ptr.shape[0] - 1, like.shape[2]) if onto is None else onto
        for weights, rows, group in mixtures:
            listed += weights.contiguous(), by_rows(rows), group
        self.call("unpool", out, len(mixtures), *listed, ptr, order, onto is not None, out)
        return out

    def _scores(
        self,
        key: Tensor,
        query: Tensor,
        edges: SortedEdges,
        att: Tensor | None,
        relation: Tensor | None,
        slope: float,
    ) -> Tensor:
        out = key.new_empty(edges.source.shape[0], key.shape[1], dtype=wide_dtype(key.dtype))
        operands = _rows(key), edges.source, _rows(query), edges.group, att, relation, slope, out
        self.call("edge_scores", key, *operands)
        return out


def _rows(x: Tensor) -> Tensor:
    return by_rows(x.flatten(1))


def _listed(parts: Sequence[Tensor]) -> tuple[Any, ...]:
    if len(parts) > _MOST_PARTS:
        return 1, by_rows(torch.cat(tuple(parts)))
    return len(parts), *map(by_rows, parts)


def _aligned(att: Tensor) -> Tensor:
    """It is read in vectors, and may be a slice of a flat buffer of parameters."""
    is_aligned = att.is_contiguous() and att.data_ptr() % 16 == 0
    return att if is_aligned else att.clone(memory_format=torch.contiguous_format)
