"""Attention on sorted edges: scores, a softmax, and a weighted sum.

Only a number for each edge and head passes between them. Each is a primitive, so the whole has all
their derivatives.
"""

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib.ops._attention.heads import dot_heads, sum_heads
from pyg_lib.ops._attention.leaky import leaky_scores
from pyg_lib.ops._attention.operands import Operands
from pyg_lib.ops._reduce.primitives import softmax
from pyg_lib.ops._relational.forms import sum_into_pairs


class Steps:
    def __init__(self, op: str, operands: Operands, edges: SortedEdges) -> None:
        self.op, self.operands, self.edges = op, operands, edges
        self._own_rows: SortedEdges | None = None

    def weights(self, score: str, scale: float | None, slope: float) -> Tensor:
        given, edges = self.operands, self.edges
        scores = self._dots() if score == "dot" else self._leaky(slope)
        if scale is None and score == "dot":
            scale = torch.sym_max(given.key.shape[2], 1) ** -0.5
        if scale is not None:
            scores = scores * scale
        if given.edge_score is not None:
            scores = scores + _take(given.edge_score, edges.edge_order)
        if given.edge_type is None:
            return self._softmax(scores, edges.group_ptr)
        ptr, order = _pairs(given.edge_type.index_select(0, edges.edge_order), edges.group)
        return _take(self._softmax(_take(scores, order), ptr), _inverse(order))

    def sums(self, weights: Tensor) -> Tensor:
        given = self.operands
        if given.edge_weight is not None:
            weights = weights * _take(given.edge_weight, self.edges.edge_order)
        out = sum_heads(weights, given.value, *self.edges)
        if given.edge_value is None:
            return out
        return out + sum_heads(weights, given.edge_value, *self._from_own_rows())

    def as_given(self, weights: Tensor) -> Tensor:
        return _take(weights, _inverse(self.edges.edge_order)).contiguous()

    def _dots(self) -> Tensor:
        given = self.operands
        scores = dot_heads(given.key, given.query, *self.edges)
        if given.edge_key is None:
            return scores
        return scores + dot_heads(given.edge_key, given.query, *self._from_own_rows())

    def _leaky(self, slope: float) -> Tensor:
        query, key, _, att, edge_key = self.operands[:5]
        edges = self.edges
        if edge_key is not None:
            key, edges = self._key_of_each_edge() + edge_key, self._from_own_rows()
        if att is None:  # The additive score is that of heads of one column.
            key, query, att = key.unsqueeze(2), query.unsqueeze(2), key.new_ones(key.shape[1], 1)
        return leaky_scores(key, query, att, *edges, slope)

    def _softmax(self, scores: Tensor, ptr: Tensor) -> Tensor:
        return softmax(scores, ptr, scores.shape[0], ptr.shape[0] - 1, False, self.op, "graph")

    def _from_own_rows(self) -> SortedEdges:
        """The same edges, each with its row in the caller's edge features as its source."""
        if self._own_rows is None:
            order, group_ptr, _, group = self.edges[:4]
            place = _inverse(order)
            by_row = _count(order, 1), place, group.index_select(0, place)
            self._own_rows = SortedEdges(order, group_ptr, order, group, *by_row)
        return self._own_rows

    def _key_of_each_edge(self) -> Tensor:
        """In the caller's order. As a sum of one term, its gradient needs no atomics."""
        key, edges, own = self.operands.key, self.edges, self._from_own_rows()
        each, row = own.source_ptr, edges.edge_order.index_select(0, edges.source_order)
        source = edges.source.index_select(0, own.source_order)
        structure = each, source, each[:-1], edges.source_ptr, row, row
        return sum_into_pairs(None, key.flatten(1), *structure, False).unflatten(1, key.shape[1:])


def _pairs(relation: Tensor, destination: Tensor) -> tuple[Tensor, Tensor]:
    """Offsets and an order that group edges by both. There is room for a pair for each edge."""
    relation, order = relation.sort(stable=True)
    destination = destination.index_select(0, order)
    begins = (relation != relation.roll(1)) | (destination != destination.roll(1))
    pair = begins.cumsum(0, dtype=torch.int32) - begins[:1].int()
    return torch.searchsorted(pair, _count(pair, 1), out_int32=True), order


def _take(numbers: Tensor, order: Tensor) -> Tensor:
    """For whole rows, torch would start a block of threads for each."""
    return numbers.T.index_select(1, order).T


def _inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter(0, order.long(), _count(order))


def _count(like: Tensor, more: int = 0) -> Tensor:
    return torch.arange(like.shape[0] + more, dtype=like.dtype, device=like.device)
