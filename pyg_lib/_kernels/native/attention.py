"""Attention over edges. The kernels take the heads of a node as one row."""

import torch
from torch import Tensor

from pyg_lib._kernels.layout import by_rows
from pyg_lib._kernels.native.matmul import Call
from pyg_lib._kernels.types.edges import SortedEdges, Walk
from pyg_lib._runtime.dtypes import wide_dtype


class Attention:
    def __init__(self, call: Call) -> None:
        self.call = call

    def take(self, numbers: Tensor, order: Tensor) -> Tensor:
        out = numbers.new_empty(order.shape[0], numbers.shape[1])
        self.call("take_numbers", numbers, numbers, order, out)
        return out

    def dot_scores(self, key: Tensor, query: Tensor, edges: SortedEdges) -> Tensor:
        return self._scores(key, query, edges, None, 0.0)

    def leaky_scores(
        self, key: Tensor, query: Tensor, edges: SortedEdges, att: Tensor, slope: float
    ) -> Tensor:
        return self._scores(key, query, edges, _aligned(att), slope)

    def leaky_gradients(
        self,
        grad: Tensor,
        key: Tensor,
        query: Tensor,
        edges: SortedEdges,
        att: Tensor,
        slope: float,
        onto: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        grad_key = key.new_empty(key.shape) if onto is None else onto
        grad_query, grad_att = query.new_empty(query.shape), att.new_empty(att.shape)
        keys, queries, rest = _rows(key), _rows(query), (grad.contiguous(), _aligned(att), slope)
        for own, others, walk, *results in (
            (keys, queries, edges.by_source(), onto is not None, grad_key.flatten(1), None),
            (queries, keys, edges.by_group(), False, grad_query.flatten(1), grad_att),
        ):
            self.call("leaky_gradient", key, own, others, *walk, *rest, *results)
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

    def _scores(
        self, key: Tensor, query: Tensor, edges: SortedEdges, att: Tensor | None, slope: float
    ) -> Tensor:
        out = key.new_empty(edges.source.shape[0], key.shape[1], dtype=wide_dtype(key.dtype))
        operands = _rows(key), edges.source, _rows(query), edges.group, att, slope, out
        self.call("edge_scores", key, *operands)
        return out


def _rows(x: Tensor) -> Tensor:
    return by_rows(x.flatten(1))


def _aligned(att: Tensor) -> Tensor:
    """It is read in vectors, and may be a slice of a flat buffer of parameters."""
    is_aligned = att.is_contiguous() and att.data_ptr() % 16 == 0
    return att if is_aligned else att.clone(memory_format=torch.contiguous_format)
