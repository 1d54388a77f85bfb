"""RGAT: attention whose keys, queries and values depend on the relation of an edge.

PyG copies a matrix for each edge, and maps both its ends. Here a source is mapped once for each of
its relations. The attention vectors go into the matrices, so no destination is mapped at all.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import Rivals, SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import without_autocast
from pyg_lib.ops._attention.heads import dot_rows, sum_heads_by_source, sum_rows, sum_rows_by_source
from pyg_lib.ops._attention.recomposed import Recomposed
from pyg_lib.ops._attention.segments import Segments, softmax_among, take_rows, to_pairs
from pyg_lib.ops._attention.steps import _inverse, _runs, _take
from pyg_lib.ops._graph.ends import list_ends, plan_flipped
from pyg_lib.ops._relational.forms import matmul_into_pairs
from pyg_lib.ops._relational.matmul import _multiply_blocks

_OP = "RGATConv"


def attention_vectors(weight: Tensor, key: Tensor, query: Tensor) -> Tensor:
    """[roles, scores, in]: what each relation multiplies its sources by, and then its destinations.

    `weight` may consist of blocks.
    """
    both = torch.cat([key, query], 1)
    if weight.dim() == 4:
        folded = (weight @ both.unflatten(0, (weight.shape[1], -1))).flatten(1, 2)
    else:
        folded = weight @ both
    return folded.unflatten(2, (2, -1)).permute(2, 0, 3, 1).flatten(0, 1)


class Graph(NamedTuple):
    """A flipped plan: a pair is a relation and a source. Numbers of edges are in its order."""

    index: PairIndex
    edges: SortedEdges
    ends: SortedEdges
    rivals: Rivals

    @staticmethod
    def plan(
        edge_index: Tensor, edge_type: Tensor, relations: int, nodes: int, is_within: bool
    ) -> "Graph":
        index = plan_flipped(_OP, edge_index, edge_type, relations, nodes)
        ends, order = list_ends(_OP, index), index.source_order
        ptr, group = index.source_ptr, index.source
        if is_within:  # The edges of a destination are sorted by their relation.
            keys = ends.group.index_select(0, index.source_pair), group.index_select(0, order)
            ptr, run = _runs(*keys)
            group = torch.empty_like(run).scatter_(0, order.long(), run)
        return Graph(index, SortedEdges(*index[:7]), ends, Rivals(ptr, order, group))

    def as_sorted(self, numbers: Tensor) -> Tensor:
        return _take(numbers, self.index.edge_order)

    def as_given(self, numbers: Tensor) -> Tensor:
        return _take(numbers, _inverse(self.index.edge_order)).contiguous()

    def degrees(self) -> Tensor:
        return self.index.source_ptr.diff()

    def degrees_at_edges(self) -> Tensor:
        return self.degrees().index_select(0, self.index.source)

    def values(self, x: Tensor, weight: Tensor) -> Tensor:
        """Each pair's node times its relation's matrix."""
        if weight.dim() == 4:
            return _multiply_blocks(take_rows(x, to_pairs(self.index)), self.index, weight)
        return matmul_into_pairs(weight.mT, x, *self.index[7:])

    def weights(self, x: Tensor, vectors: Tensor, term: Any, slope: float | None) -> Tensor:
        """Key, query and the edge's `term` are added up, or without a `slope` multiplied."""
        index, counts = self.index, (len(self.index.destination), len(self.index.pair))
        key, query = dot_rows(x, vectors, *self.ends).split_with_sizes(counts)
        with without_autocast():
            key = Segments(_OP, index.pair_ptr, counts[1]).spread(key)
        if slope is None:
            scores = key * query if term is None else key * query * term
        else:
            scores = leaky_relu(key + query if term is None else key + query + term, slope)
        return softmax_among(_OP, scores, self.rivals)

    def sums(self, weights: Tensor, values: Tensor) -> Tensor:
        return sum_heads_by_source(weights, values, *self.edges)

    def attend(self, slope: float, *tensors: Tensor | None) -> Tensor:
        """The three steps as one. It takes `x`, a `weight` without blocks, `vectors`, `term`, and
        constant factors for the weights."""
        return _rgat(_Call(self, float(slope), []), *tensors)


class _Call(NamedTuple):
    graph: Graph
    slope: float
    forms: list[Any]


class _Rgat(Recomposed):
    def compose(self, call: _Call, *tensors: Any) -> Tensor:
        (x, weight, vectors, term, factors), graph = tensors, call.graph
        weights = graph.weights(x, vectors, term, call.slope)
        values = graph.values(x, weight).unflatten(1, (vectors.shape[1], -1))
        return graph.sums(weights if factors is None else weights * factors, values)

    def accepts(self, call: _Call, *tensors: Any) -> bool:
        (x, weight, vectors, term, _), index = tensors, call.graph.index
        relations, heads = index.relation_ptr.shape[0] - 1, vectors.shape[1]
        return (
            weight.shape[:-1] == (relations, x.shape[1])
            and weight.shape[2] % heads == 0
            and (x.dtype, x.device) == (weight.dtype, weight.device)
            and (term is None or term.shape == (index.pair.shape[0], heads))
        )

    def forward(self, call: _Call, *tensors: Any) -> tuple[Any, Arguments]:
        (x, weight, vectors, term, factors), (index, edges, ends, rivals) = tensors, call.graph
        backend, ptr, nodes = kernels_for(x), index.relation_ptr, index.destination
        terms = dot_rows.run(x, vectors, *ends)
        if term is not None:
            terms[nodes.shape[0] :].add_(term)
        weights = backend.typed_attention.additive_softmax(terms, index, call.slope, rivals)
        used = weights if factors is None else weights * factors
        values = backend.matmul.segment_matmul(x, ptr, weight, None, x_index=nodes)
        values = values.unflatten(1, (vectors.shape[1], -1))
        out = backend.attention.weighted_sums(used, values, edges.by_source())
        return out, (terms, weights, used, values)

    def backward(
        self, needs: Arguments, call: _Call, tensors: Arguments, kept: Arguments, grad: Tensor
    ) -> Arguments:
        (x, weight, vectors, _, _), (terms, weights, used, values) = tensors, kept
        (index, edges, ends, rivals), backend = call.graph, kernels_for(grad)
        ptr, nodes, of_x, of_weight = index.relation_ptr, index.destination, None, None
        of_used = backend.attention.dot_scores(grad, values, edges)
        of_terms = backend.typed_attention.additive_softmax_backward(
            of_used, used, weights, terms, index, call.slope, rivals
        )
        del of_used
        of_values = backend.attention.weighted_sums(used, grad, edges.by_group()).flatten(1)
        if needs[1]:
            of_weight, _ = backend.matmul.segment_outer(x, ptr, of_values, False, a_index=nodes)
        if needs[0]:
            of_x = sum_rows_by_source.run(of_terms, vectors, *ends)
            products = backend.matmul.segment_matmul(of_values, ptr, weight.mT, None)
            backend.gather.gather_add(products, *index[9:], of_x)
        of_vectors = sum_rows.run(of_terms, x, *ends) if needs[2] else None
        return of_x, of_weight, of_vectors, of_terms[nodes.shape[0] :] if needs[3] else None, None


_rgat = _Rgat("rgat_attention")
