"""HGT: the projections by node type, and the attention across relations between them.

PyG maps every key and value once for each relation. But q · (k W) = (q Wᵀ) · k, and a sum of values
commutes with their map. So both are taken once for each pair that has an edge.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import Rivals, SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.autocast import autocast_all, autocast_dtype
from pyg_lib._runtime.checks import MOST_IDS, check_count
from pyg_lib._runtime.dtypes import cast, widened
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._aggregate.parts import Parts
from pyg_lib.ops._attention.heads import dot_heads, sum_heads
from pyg_lib.ops._attention.passes import softmax_gradient
from pyg_lib.ops._attention.recomposed import Recomposed
from pyg_lib.ops._attention.segments import Segments, softmax_among, subdivide
from pyg_lib.ops._matmul.segment import segment_matmul
from pyg_lib.ops._matmul.typed import typed_matmul
from pyg_lib.ops._relational.destinations import add_pairs, of_pairs

_OP = "HGTConv"
Linears = tuple[Sequence[Tensor], Sequence[Tensor]]
"""The weights and the biases of the node types."""


def project(
    x: Tensor, ptr: Tensor, first_relations: Tensor, index: PairIndex, linears: Linears
) -> tuple[Tensor, Tensor, Tensor]:
    """A key and a value for each node, and a query for each pair."""
    x, outputs = cast(x, autocast_dtype(x)), first_relations.shape[0] - 1
    weight, bias = autocast_all([torch.stack(tuple(each)) for each in linears])
    weights, biases = weight.mT.chunk(3, 2), bias.chunk(3, 1)
    key, value = (segment_matmul(x, ptr, weights[i], biases[i]) for i in (0, 2))
    roots = _first_rows(x, index.destination_ptr.shape[0] - 1)
    linear = _first_rows(weights[1], outputs), _first_rows(biases[1], outputs)
    if index.destination.shape[0] < roots.shape[0]:  # In a sampled batch, few nodes have an edge.
        pair_ptr = index.relation_ptr.index_select(0, first_relations)
        return key, segment_matmul(of_pairs(roots, index), pair_ptr, *linear), value
    return key, of_pairs(segment_matmul(roots, ptr[: outputs + 1], *linear), index), value


def split(joined: Tensor, index: PairIndex) -> tuple[Tensor, Tensor, Tensor]:
    """The same from a row of all three for each node."""
    key, query, value = joined.tensor_split(3, 1)
    return key, of_pairs(_first_rows(query, index.destination_ptr.shape[0] - 1), index), value


def attend(index: PairIndex, matrices: Tensor, priors: Tensor, *operands: Tensor) -> Tensor:
    """From the keys, the pairs' queries, the values, and the maps of keys and of values.

    `priors` are [relations, heads], and `matrices` lists the place of each among the maps.
    """
    (*rows, key_maps, value_maps), heads, sort = operands, priors.shape[1], kernels_for(priors).sort
    if (count := index.destination.shape[0] * heads) > MOST_IDS:
        check_count(_OP, "the number of pairs times that of heads", count, is_final=True)
    key_maps, value_maps = (each.index_select(0, matrices) for each in (key_maps, value_maps))
    scale, factors = key_maps.shape[1] ** -0.5, None
    if autocast_dtype(key_maps) == torch.float16:  # Scaled maps would have larger gradients.
        by_pair = Segments(_OP, index.relation_ptr, len(index.destination)).spread(widened(priors))
        factors = Segments(_OP, index.pair_ptr, len(index.pair)).spread(by_pair * scale)
    else:
        key_maps = key_maps * (priors.view(-1, 1, 1) * scale)

    types = subdivide(index.relation(), heads)
    destination = index.destination.index_select(0, index.pair)
    by_destination = sort.counting_sort(destination, index.destination_ptr.shape[0] - 1)
    rivals = Rivals(*by_destination, destination)
    call = _Call(index, index.sorted_edges(), rivals, types, heads, [])
    return _hgt(call, *autocast_all([*rows, key_maps, value_maps]), factors)


def finish(
    hidden: Tensor, x: Tensor, ptr: Tensor, rows: list[int], linears: Linears, skips: list[Tensor]
) -> Sequence[Tensor]:
    """The outputs, which are mixed with `x` if there are `skips`."""
    outputs = Parts(rows)
    hidden = outputs.guard(hidden)
    weight, bias = (outputs.cat(each).unflatten(0, (len(rows), -1)) for each in linears)
    if not skips:
        return outputs.split(segment_matmul(hidden, ptr, weight.mT, bias))

    def by_row(column: Tensor) -> Tensor:
        return column if len(rows) == 1 else Segments(_OP, ptr, len(hidden)).spread(column)

    share = outputs.cat(skips).sigmoid()[:, None]
    if hidden.dtype == torch.float16:  # Scaled weights would have larger gradients.
        out = segment_matmul(hidden, ptr, weight.mT, bias) * by_row(share)
    else:  # Backward then needs no copy of the product.
        out = segment_matmul(hidden, ptr, (weight * share[:, None]).mT, bias * share)
    return outputs.split(out + by_row(1 - share) * outputs.guard(_first_rows(x, len(hidden))))


def _first_rows(x: Tensor, rows: int) -> Tensor:
    """Even a slice of all rows would copy its gradient."""
    return x if rows == x.shape[0] else x[:rows]


class _Call(NamedTuple):
    plan: PairIndex
    edges: SortedEdges
    rivals: Rivals
    types: Tensor
    """The map of each pair and head."""
    heads: int
    forms: list[Any]


class _Hgt(Recomposed):
    """It takes the operands of `attend`, and then factors for the scores or None."""

    def compose(self, call: _Call, *tensors: Any) -> Tensor:
        key, query, value = (each.unflatten(1, (call.heads, -1)) for each in tensors[:3])

        def mapped(rows: Tensor, maps: Tensor) -> Tensor:
            return typed_matmul(rows.flatten(0, 1), call.types, maps).view(rows.shape)

        scores = dot_heads(key, mapped(query, tensors[3].mT), *call.edges)
        scores = scores if tensors[5] is None else scores * tensors[5]
        sums = sum_heads(softmax_among(_OP, scores, *call.rivals[:2]), value, *call.edges)
        return add_pairs(mapped(sums, tensors[4]).flatten(1), call.plan)

    def accepts(self, call: _Call, *tensors: Any) -> bool:
        index, width = call.plan, tensors[3].shape[1]
        nodes, pairs = index.source_ptr.shape[0] - 1, index.destination.shape[0]
        maps = (index.relation_ptr.shape[0] - 1) * call.heads, width, width
        shapes = [(rows, call.heads * width) for rows in (nodes, pairs, nodes)] + [maps] * 2
        return [(each.shape, each.dtype, each.device) for each in tensors[:5]] == [
            (shape, tensors[0].dtype, call.types.device) for shape in shapes
        ]

    def forward(self, call: _Call, *tensors: Any) -> tuple[Any, Arguments]:
        (key, query, value, key_maps, value_maps, factors), edges = tensors, call.edges
        backend, heads = kernels_for(key), (call.heads, key_maps.shape[1])
        kernels, matmul = backend.attention, backend.matmul
        queries = query.reshape(call.types.shape[0], heads[1])
        mapped, ptr, order = matmul.typed_matmul(queries, call.types, key_maps.mT, None)
        mapped = mapped.view(query.shape[0], *heads)
        scores = kernels.dot_scores(key.unflatten(1, heads), mapped, edges)
        unscaled, scores = (None, scores) if factors is None else (scores, scores * factors)
        weights = backend.gather.softmax(scores, *call.rivals[:2])
        del scores
        sums = kernels.weighted_sums(weights, value.unflatten(1, heads), edges.by_group())
        sums = sums.flatten(0, 1)
        terms = matmul.segment_matmul(sums, ptr, value_maps, None, order, order).view(query.shape)
        out = backend.gather.gather_sum(terms, *call.plan[9:])
        return out, (mapped, unscaled, weights, sums, ptr, order)

    def backward(
        self, needs: Arguments, call: _Call, tensors: Arguments, kept: Arguments, grad: Tensor
    ) -> Arguments:
        (key, query, value, key_maps, value_maps, factors), edges = tensors, call.edges
        (mapped, unscaled, weights, sums, ptr, order), backend = kept, kernels_for(grad)
        kernels, heads = backend.attention, mapped.shape[1:]

        def unmap(grad: Tensor, rows: Tensor, maps: Tensor) -> tuple[Any, ...]:
            operands = grad.view(sums.shape), rows.reshape(sums.shape), ptr, maps, order, False
            return backend.matmul.segment_matmul_backward(*operands)[:2]

        of_terms = grad.index_select(0, call.plan.destination)
        of_sums, of_value_maps = unmap(of_terms, sums, value_maps)
        del of_terms
        of_weights, of_value = kernels.weighted_gradients(
            of_sums.view(mapped.shape), weights, value.unflatten(1, heads), edges
        )
        of_scores = softmax_gradient(weights * of_weights, weights, call.rivals)
        del of_sums, of_weights
        of_factors = None
        if factors is not None:
            of_factors, of_scores = of_scores * unscaled, of_scores * factors
        of_mapped = kernels.weighted_sums(of_scores, key.unflatten(1, heads), edges.by_group())
        of_query, of_key_maps = unmap(of_mapped, query, key_maps.mT)
        del of_mapped
        of_key = kernels.weighted_sums(of_scores, mapped, edges.by_source())
        of_rows = of_key.flatten(1), of_query.view(query.shape), of_value.flatten(1)
        return *of_rows, of_key_maps.mT, of_value_maps, of_factors


_hgt = _Hgt("hgt_attention")
