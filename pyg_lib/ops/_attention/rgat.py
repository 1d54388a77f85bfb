"""RGAT: attention whose keys, queries and values depend on the relation of an edge.

PyG copies a matrix for each edge, and maps both its ends. Here a source is mapped once for each of
its relations. The attention vectors go into the matrices, so no destination is mapped at all.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import Rivals, SortedEdges
from pyg_lib._kernels.types.folded import Folded
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import MOST_IDS, check_count, check_range
from pyg_lib._runtime.dtypes import cast, wide_dtype, widened
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._attention.heads import dot_rows, sum_heads_by_source, sum_rows, sum_rows_by_source
from pyg_lib.ops._attention.orders import find_runs, inverse_of, take_numbers
from pyg_lib.ops._attention.passes import softmax_gradient
from pyg_lib.ops._attention.recomposed import Recomposed
from pyg_lib.ops._attention.segments import Segments, list_ends, softmax_among, subdivide
from pyg_lib.ops._graph.pairs import group_by_pair
from pyg_lib.ops._graph.record import BadGraph, check_ends
from pyg_lib.ops._relational.destinations import of_pairs
from pyg_lib.ops._relational.forms import matmul_into_pairs
from pyg_lib.ops._relational.matmul import multiply_blocks

_OP = "RGATConv"


class Options(NamedTuple):
    heads: int
    slope: float | None
    """Key, query and the edge's term are added up, or without a slope multiplied."""
    lifts: bool
    """Whether each positive weight counts 1 more."""


class Graph(NamedTuple):
    """A flipped plan: a pair is a relation and a source. Numbers of edges are in its order."""

    plan: PairIndex
    edges: SortedEdges
    ends: SortedEdges
    rivals: Rivals

    @staticmethod
    def arrange(
        edge_index: Tensor, edge_type: Tensor, relations: int, nodes: int, is_within: bool
    ) -> "Graph":
        if (most := max(edge_index.shape[1], relations, nodes)) > MOST_IDS:
            check_count(_OP, "the number of nodes and of edges", most, is_final=True)

        def refuse_bad_ids() -> None:
            check_ends(_OP, "'edge_index'", edge_index, (nodes, nodes))
            check_range(_OP, "edge_type", edge_type, relations, BadGraph)

        counts = relations, nodes, nodes
        index = group_by_pair(_OP, edge_index.flip(0), edge_type, counts, refuse_bad_ids)
        ends, order = list_ends(_OP, index), index.source_order
        ptr, group = index.source_ptr, index.source
        if is_within:  # The edges of a destination are sorted by their relation.
            keys = ends.group.index_select(0, index.source_pair), group.index_select(0, order)
            ptr, run = find_runs(*keys)
            group = torch.empty_like(run).scatter_(0, order.long(), run)
        return Graph(index, index.sorted_edges(), ends, Rivals(ptr, order, group))

    def as_sorted(self, constants: Tensor) -> Tensor:
        return kernels_for(constants).attention.take(constants, self.plan.edge_order)

    def as_given(self, numbers: Tensor) -> Tensor:
        return take_numbers(numbers, inverse_of(self.plan.edge_order)).contiguous()

    def degrees(self) -> Tensor:
        return self.plan.source_ptr.diff()

    def values(self, x: Tensor, weight: Tensor, heads: int) -> Tensor:
        """Each pair's node times its relation's matrix."""
        weight = cast(weight, x.dtype)
        if weight.dim() == 4:
            rows = multiply_blocks(of_pairs(x, self.plan), self.plan, weight)
        else:
            rows = matmul_into_pairs(weight.mT, x, *self.plan[7:])
        return rows.unflatten(1, (heads, -1))

    def plain_sums(self, x: Tensor, weight: Tensor, heads: int) -> Tensor:
        """Of the values, with no attention."""
        ones = x.new_ones(self.plan.pair.shape[0], heads, dtype=wide_dtype(x.dtype))
        return sum_heads_by_source(ones, self.values(x, weight, heads), *self.edges)

    def attend(self, options: Options, *tensors: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sums [nodes, scores, width], and the weights. A head may have several scores.

        It takes `x`, the matrices or blocks of the relations, `k`, `q`, the edges' term in the
        caller's order, and constant factors for the weights. The last two may be None. The products
        take the dtype of `x`, and all the others come in that of sums.
        """
        return _rgat(_Call(self, options, []), *tensors)


class _Call(NamedTuple):
    graph: Graph
    options: Options
    forms: list[Any]


class _Rgat(Recomposed):
    def compose(self, call: _Call, *tensors: Any) -> tuple[Tensor, Tensor]:
        (x, weight, k, q, term, factors), (graph, options, _) = tensors, call
        index, blocks = graph.plan, weight if weight.dim() == 4 else weight.unsqueeze(1)
        both = torch.stack([k, q]).unflatten(1, (1, blocks.shape[1], -1))
        vectors = cast((blocks @ both).flatten(2, 3).flatten(0, 1).mT, x.dtype)
        counts = index.destination.shape[0], index.pair.shape[0]
        key, query = dot_rows(x, vectors, *graph.ends).split_with_sizes(counts)
        key = Segments(_OP, index.pair_ptr, counts[1]).spread(key)
        term = None if term is None else take_numbers(term, index.edge_order)
        if options.slope is None:
            scores = _times(key * query, term)
        else:
            scores = leaky_relu(key + query if term is None else key + query + term, options.slope)
        weights = softmax_among(_OP, scores, *graph.rivals[:2])
        used = _lifted(_times(weights, factors), options)
        values = _for_each_score(graph.values(x, weight, options.heads), used.shape[1])
        return sum_heads_by_source(used, values, *graph.edges), weights

    def accepts(self, call: _Call, *tensors: Any) -> bool:
        (x, weight, k, q, term, _), index = tensors, call.graph.plan
        relations, *blocks, inner, outer = weight.shape
        count, edges, scores = math.prod(blocks), index.pair.shape[0], k.shape[-1]
        form = wide_dtype(x.dtype), x.device
        return (
            (relations, count * inner) == (index.relation_ptr.shape[0] - 1, x.shape[1])
            and k.shape == q.shape == (count * outer, scores)
            and count * outer % call.options.heads == scores % call.options.heads == 0
            and count * max(x.shape[0], index.destination.shape[0]) <= MOST_IDS
            and all((t.dtype, t.device) == form for t in tensors[1:5] if t is not None)
            and (term is None or term.shape == (edges, scores))
        )

    def forward(self, call: _Call, *tensors: Any) -> tuple[Any, Arguments]:
        (x, weight, k, q, term, factors), (graph, options, _) = tensors, call
        (index, edges, ends, rivals), backend = graph, kernels_for(x)
        vectors = cast(backend.typed_attention.fold(Folded(weight, k, q)), x.dtype)
        terms = dot_rows.run(x, vectors, *ends)
        term = None if term is None else graph.as_sorted(term)
        if options.slope is None:
            key, query = _at_edges(terms, index)
            weights = backend.gather.softmax(_times(key * query, term), *rivals[:2])
        else:
            if term is not None:
                terms[index.destination.shape[0] :].add_(term)
            weights = backend.typed_attention.additive_softmax(terms, index, options.slope, rivals)
        ptr, source, place = products = _products(index, weight)
        rows, matrices = _by_block(x, weight), cast(weight, x.dtype).flatten(0, -3)
        values = backend.matmul.segment_matmul(rows, ptr, matrices, None, source, place)
        values = values.view(index.destination.shape[0], options.heads, len(k) // options.heads)
        used = _lifted(_times(weights, factors), options)
        each = _for_each_score(values, k.shape[1])
        out = backend.attention.weighted_sums(used, each, edges.by_source())
        return (out, weights), (vectors, terms, weights, values, matrices, *products)

    def backward(
        self, needs: Arguments, call: _Call, tensors: Arguments, kept: Arguments, grad: Tensor
    ) -> Arguments:
        (x, weight, k, q, term, factors), (graph, options, _) = tensors, call
        vectors, terms, weights, values, matrices, ptr, source, place = kept
        (index, edges, ends, rivals), backend, heads = graph, kernels_for(grad), options.heads
        scaled, scores = _times(weights, factors), weights.shape[1]
        of_used = backend.attention.dot_scores(grad, _for_each_score(values, scores), edges)
        if options.slope is None:
            of_scores = softmax_gradient(weights * _times(of_used, factors), weights, rivals)
            key, query = _at_edges(terms, index)
            of_term = of_scores * key * query if needs[4] else None
            of_scores = of_scores if term is None else of_scores * graph.as_sorted(term)
            of_key = backend.gather.gather_sum(of_scores * query, index.pair_ptr, None)
            of_terms = torch.cat([of_key, of_scores * key])
        else:
            of_terms = backend.typed_attention.additive_softmax_backward(
                of_used, scaled, weights, terms, index, options.slope, rivals
            )
            of_term = of_terms[values.shape[0] :] if needs[4] else None
        of_term = None if of_term is None else index.as_given(of_term)
        del of_used

        used, matmul = _lifted(scaled, options), backend.matmul
        of_values = backend.attention.weighted_sums(used, grad, edges.by_group())
        if scores != heads:
            of_values = of_values.unflatten(1, (heads, -1)).sum(2)
        of_values, of_x = of_values.view(source.shape[0], matrices.shape[2]), None
        if needs[0]:
            of_x = sum_rows_by_source.run(of_terms, vectors, *ends)
            products = matmul.segment_matmul(of_values, ptr, matrices.mT, None, place, place)
            backend.gather.gather_add(products.view(len(values), x.shape[1]), *index[9:], of_x)
            del products
        if not any(needs[1:4]):
            return of_x, None, None, None, of_term, None
        of_matrices, _ = matmul.segment_outer(
            _by_block(x, weight), ptr, of_values, False, source, place
        )
        of_weight = widened(of_matrices if place is None else of_matrices.view(weight.shape))
        of_vectors = widened(sum_rows.run(of_terms, x, *ends))
        of_folded = backend.typed_attention.fold_backward(
            of_vectors, Folded(weight, k, q), of_weight
        )
        return of_x, *of_folded, of_term, None


def _by_block(x: Tensor, weight: Tensor) -> Tensor:
    return x if weight.dim() == 3 else x.reshape(x.shape[0] * weight.shape[1], weight.shape[2])


def _products(index: PairIndex, weight: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Of all blocks: their offsets, the rows of `_by_block` that they read, and those they fill."""
    if weight.dim() == 3:
        return index.relation_ptr, index.destination, None
    relations, blocks = weight.shape[:2]
    types, rows = (subdivide(ids, blocks) for ids in (index.relation(), index.destination))
    ptr, order = kernels_for(types).sort.counting_sort(types, relations * blocks)
    return ptr, rows.index_select(0, order), order


def _at_edges(terms: Tensor, index: PairIndex) -> tuple[Tensor, Tensor]:
    """The key and the query."""
    return kernels_for(terms).attention.take(terms, index.pair), terms[len(index.destination) :]


def _for_each_score(values: Tensor, scores: int) -> Tensor:
    heads = values.shape[1]
    return values if scores == heads else values.repeat_interleave(scores // heads, 1)


def _times(numbers: Tensor, factors: Tensor | None) -> Tensor:
    return numbers if factors is None else numbers * factors


def _lifted(weights: Tensor, options: Options) -> Tensor:
    return weights + (weights > 0) if options.lifts else weights


_rgat = _Rgat("rgat_attention")
