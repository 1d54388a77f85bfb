"""Attention on sorted edges: scores, a softmax, and a weighted sum.

Only a number for each edge and head passes between them. Each is a primitive, so the whole has all
their derivatives.
"""

from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib.ops._attention.heads import dot_heads, sum_heads, sum_heads_by_source
from pyg_lib.ops._attention.leaky import leaky_gradients, leaky_scores
from pyg_lib.ops._attention.operands import Operands, Score
from pyg_lib.ops._attention.orders import find_runs, inverse_of, positions_of, take_numbers
from pyg_lib.ops._attention.segments import Segments, softmax_among
from pyg_lib.ops._relational.forms import sum_into_pairs


class Steps:
    def __init__(self, op: str, operands: Operands, edges: SortedEdges, score: Score) -> None:
        self.op, self.operands, self.edges, self.score = op, operands, edges, score
        self._own_rows: SortedEdges | None = None

    def weights(self) -> Tensor:
        given, edges = self.operands, self.edges
        scores = self._scaled(self._dots() if self.score.kind == "dot" else self._leaky())
        if given.edge_score is not None:
            scores = scores + take_numbers(given.edge_score, edges.edge_order)
        if given.edge_type is None:
            return softmax_among(self.op, scores, edges.group_ptr, None)
        ptr, order = _pairs(given.edge_type.index_select(0, edges.edge_order), edges.group)
        return softmax_among(self.op, scores, ptr, order)

    def sums(self, weights: Tensor) -> Tensor:
        given = self.operands
        weights = self._weighted(weights)
        out = sum_heads(weights, given.value, *self.edges)
        if given.edge_value is None:
            return out
        return out + sum_heads(weights, given.edge_value, *self._from_own_rows())

    def gradients(self, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Of the query, the key, the value and `att`, where edges have no features or types."""
        given, edges, weights = self.operands, self.edges, self.weights()
        of_value = sum_heads_by_source(self._weighted(weights), grad, *edges)
        of_weights = self._weighted(dot_heads(given.value, grad, *edges))
        groups = Segments(self.op, edges.group_ptr, weights.shape[0])
        of_scores = self._scaled(groups.softmax_backward(weights, of_weights))
        if self.score.kind == "dot":
            of_key = sum_heads_by_source(of_scores, given.query, *edges)
            return sum_heads(of_scores, given.key, *edges), of_key, of_value, None
        operands = *given.as_gatv2(), *edges, self.score.slope
        of_key, of_query, of_att = leaky_gradients(of_scores, *operands)
        return of_query, of_key, of_value, of_att

    def as_given(self, weights: Tensor) -> Tensor:
        return take_numbers(weights, inverse_of(self.edges.edge_order)).contiguous()

    def as_sorted(self, weights: Tensor) -> Tensor:
        return take_numbers(weights, self.edges.edge_order)

    def _dots(self) -> Tensor:
        given = self.operands
        scores = dot_heads(given.key, given.query, *self.edges)
        if given.edge_key is None:
            return scores
        return scores + dot_heads(given.edge_key, given.query, *self._from_own_rows())

    def _leaky(self) -> Tensor:
        given, edges = self.operands, self.edges
        if given.edge_key is not None:
            given = given._replace(key=self._key_of_each_edge() + given.edge_key)
            edges = self._from_own_rows()
        return leaky_scores(*given.as_gatv2(), *edges, self.score.slope)

    def _scaled(self, numbers: Tensor) -> Tensor:
        return numbers if self.score.scale is None else numbers * self.score.scale

    def _weighted(self, numbers: Tensor) -> Tensor:
        factors = self.operands.edge_weight
        return (
            numbers if factors is None else numbers * take_numbers(factors, self.edges.edge_order)
        )

    def _from_own_rows(self) -> SortedEdges:
        """The same edges, each with its row in the caller's edge features as its source."""
        if self._own_rows is None:
            order, group_ptr, _, group = self.edges[:4]
            place = inverse_of(order)
            by_row = positions_of(order, 1), place, group.index_select(0, place)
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
    return find_runs(relation, destination.index_select(0, order))[0], order
