"""Attention over a flat graph, straight on the kernels.

Only a node that has an edge of a relation gets a query for it. The results of those pairs are added
to their nodes' root products and biases.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import add

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dtypes import cast, wide_dtype
from pyg_lib.ops._aggregate.flat_graph import FlatGraph
from pyg_lib.ops._aggregate.joined import join
from pyg_lib.ops._aggregate.tables import upload
from pyg_lib.ops._attention.ends import Ends, pairs_of
from pyg_lib.ops._attention.flat_layer import Kept, Layer, Plan
from pyg_lib.ops._attention.flat_pooled import Pooled, can_pool, pooling_pays
from pyg_lib.ops._attention.flat_projected import Projected
from pyg_lib.ops._attention.flat_weights import Stacks
from pyg_lib.ops._attention.pair_rows import Nodes

Side = Pooled | Projected
# With at most so many edges for each node, as in a sampled batch, few edges share a source.
_SPARSE = 2.5


def forward(
    layer: Layer, edges: Sequence[Tensor], operands: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Side, Kept]:
    settings, features = layer.settings, operands[: len(layer.readers)]
    x, roots = layer.nodes(features, False)
    graph = FlatGraph(layer.schema, x.rows, roots.rows[: len(layer.keys)], edges)
    lengths = [each.shape[1] for each in edges]
    if settings.adds_loops:
        lengths = list(map(add, lengths, layer.schema.of_destinations(graph.output_rows)))
    offsets = ([0, *accumulate(each)] for each in (lengths, graph.output_rows))
    constants = layer.owner_ptr, layer.schema.destinations, range(settings.heads)
    table, edge_ptr, ptr, owner_ptr, owners, heads = upload(
        [graph.table(), *offsets, *constants], features[0]
    )
    kept = _stacked(layer, operands[len(features) :], owner_ptr)
    stacks, out = Stacks(dict(kept), settings.dtype, False), None

    def start_without_edges() -> None:
        nonlocal out
        out = _of_roots(layer, roots, stacks, ptr, sum(graph.output_rows))

    ends, may_pool = Ends(graph, layer.flipped), can_pool(layer, table)
    counts_sources = not may_pool or sum(lengths) > _SPARSE * sum(x.rows)
    index = ends.plan(table, counts_sources, meanwhile=start_without_edges)
    destinations = pairs_of(index)
    mask = _mask(layer, edges, sum(lengths)) if settings.adds_loops else None
    plan = Plan(index.sorted_edges(), destinations, edge_ptr, lengths, ptr, owners, heads, mask)
    if may_pool and pooling_pays(layer, plan, x.parts[0].shape[1], ends.most_sources()):
        side: Side = Pooled(layer, plan)
    else:
        side = Projected(layer, plan, ends)
    del ends
    sums = _attend(side, x, roots, stacks, kept)

    gather = kernels_for(sums).gather
    if out is None:
        out = gather.gather_sum(sums, destinations.node_ptr, destinations.node_order)
    else:
        gather.gather_add(sums, destinations.node_ptr, destinations.node_order, out)
    return out.unsafe_split_with_sizes(graph.output_rows), side, kept  # These may change in place.


def _stacked(layer: Layer, parameters: Sequence[Tensor], owner_ptr: Tensor) -> Kept:
    """The root weights and biases of an output are added up: one product for each node."""
    relations, stacks = len(layer.schema.names), {}
    for number, field in enumerate(layer.fields):
        each = tuple(parameters[number * relations : (number + 1) * relations])
        stack, shape = torch.cat(each), each[0].shape  # `stack` would take a view of each.
        if field in ("root", "bias"):
            terms = stack.view(relations, shape.numel())
            stack = kernels_for(terms).gather.gather_sum(terms, owner_ptr, None)
            stacks[field] = stack.view(stack.shape[0], *shape)
        else:
            stacks[field] = stack.view(relations, *shape)
    return stacks


def _of_roots(layer: Layer, roots: Nodes, stacks: Stacks, ptr: Tensor, rows: int) -> Tensor | None:
    kernels, dtype, bias = roots.kernels, layer.settings.out_dtype, stacks.stacks.get("bias")
    if "root" not in layer.fields:
        return None if bias is None else kernels.gather.spread(cast(bias, dtype), ptr, rows, False)
    operands = stacks.weight("root").mT, None if bias is None else stacks.weight("bias")
    return cast(kernels.matmul.segment_matmul(roots.joined()[:rows], ptr, *operands), dtype)


def _mask(layer: Layer, edges: Sequence[Tensor], count: int) -> Tensor:
    """The added loops follow the given edges, whose own loops count for nothing."""
    source, destination = join(edges, 1)
    mask = source.new_zeros(count, dtype=wide_dtype(layer.settings.dtype))
    mask[: source.shape[0]].masked_fill_(source == destination, -math.inf)
    return mask[:, None].expand(-1, layer.settings.heads)


def _attend(side: Side, x: Nodes, roots: Nodes, stacks: Stacks, kept: Kept) -> Tensor:
    """A row for each pair of a relation and a destination."""
    score, heads, width, concat, dropout, _, dtype, out_dtype = side.layer.settings
    plan = side.plan
    if score.kind == "additive":
        kept["query_probes"] = stacks.fold("query_att", stacks.query)
        query = roots.score(plan.destinations, kept["query_probes"])
    else:
        query = roots.project(plan.destinations, stacks, stacks.query)
    if dropout:
        ones = query.new_ones(sum(plan.lengths), heads, dtype=wide_dtype(dtype))
        kept["factors"] = torch.dropout(ones, dropout, True)
    sums = side.forward(x, query, stacks, kept)
    if concat:
        return cast(sums, out_dtype)
    return sums.unflatten(1, (heads, width)).mean(1, dtype=out_dtype)
