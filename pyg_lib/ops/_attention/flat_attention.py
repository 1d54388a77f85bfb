"""The attention of many edge types, in launches that do not grow with their number.

Only a node that has an edge of a relation is projected for it. Attention then runs between those
pairs as on one graph, and the destinations' pairs are added to their nodes.
"""

import math
from collections.abc import Hashable, Sequence
from itertools import accumulate, chain, compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._runtime.dtypes import cast, wide_dtype
from pyg_lib._runtime.modes import without_autocast
from pyg_lib._runtime.pick import picker
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, Schema, join, upload
from pyg_lib.ops._aggregate.joined import Parts
from pyg_lib.ops._attention.eager import attend
from pyg_lib.ops._attention.ends import Ends, plan_ends
from pyg_lib.ops._attention.flat_weights import Affine, Weights, keys_and_queries, signs, stack
from pyg_lib.ops._attention.operands import Operands, Score
from pyg_lib.ops._attention.pair_rows import Projection, collect, project
from pyg_lib.ops._attention.segments import Segments
from pyg_lib.ops._matmul.segment import segment_matmul


class Settings(NamedTuple):
    """What the relations of one call share, beside the forms of their tensors."""

    score: Score
    heads: int
    width: int
    concat: bool
    dropout: float
    adds_loops: bool
    dtype: torch.dtype
    """Of the products."""
    out_dtype: torch.dtype


class Relation(NamedTuple):
    """Tensors are named by their places in a list, so that it also serves later batches."""

    name: object
    key: Hashable
    """The results of the relations with one key and one root are added up."""
    x: int
    root: int
    edge_index: int
    weights: Weights


class FlatAttention:
    def __init__(
        self, op: str, settings: Settings, relations: Sequence[Relation], are_ends_alike: bool
    ) -> None:
        """`are_ends_alike` if sources and roots can be laid end to end: then the roots lead."""
        into: dict[tuple[Hashable, int], list[Relation]] = {}
        for relation in relations:
            into.setdefault((relation.key, relation.root), []).append(relation)
        names, _, xs, _, edges, weights = zip(*chain(*into.values()), strict=True)
        owners = [output for output, each in enumerate(into.values()) for _ in each]
        roots = [root for _, root in into]
        inputs = roots * are_ends_alike
        inputs += [x for x in dict.fromkeys(xs) if x not in inputs]
        sources = list(map(inputs.index, xs))

        self.settings, self.are_ends_alike, self.keys = (
            settings,
            are_ends_alike,
            [k for k, _ in into],
        )
        self.schema, self.flipped = (
            Schema(op, names, sources, owners),
            Schema(op, names, owners, sources),
        )
        self.schema.adds_loops = self.flipped.adds_loops = settings.adds_loops
        self.owner_ptr = [0, *accumulate(map(len, into.values()))]
        self.root_readers = [{output} for output in range(len(roots))]
        self.readers = [
            {i} if are_ends_alike and i < len(roots) else set() for i in range(len(inputs))
        ]
        for source, owner in zip(sources, owners, strict=True):
            self.readers[source].add(owner)
        is_given = [place is not None for place in weights[0]]
        self.fields = list(compress(Weights._fields, is_given))
        self.parameters = picker(chain(*compress(zip(*weights, strict=True), is_given)))
        self.inputs, self.roots, self.edges = picker(inputs), picker(roots), picker(edges)

    def run(self, values: Sequence[Any]) -> Sequence[Tensor]:
        """A result for each of `keys`. They share a buffer, but may change in place."""
        inputs, roots, edges = self.inputs(values), self.roots(values), self.edges(values)
        input_rows, output_rows = ([x.shape[0] for x in each] for each in (inputs, roots))
        graph = FlatGraph(self.schema, input_rows, output_rows, edges)
        flipped = FlatGraph(self.flipped, output_rows, input_rows, edges)
        *tables, ptr, owner_ptr = upload(
            [graph.table(), flipped.table(), [0, *accumulate(output_rows)], self.owner_ptr],
            roots[0],
        )
        outputs, affines, stacked = Parts(output_rows), list[Affine](), Weights(None)

        def prepare_weights() -> None:
            nonlocal stacked
            stacks = stack(outputs, self.schema.destinations, *self.parameters(values))
            stacked = Weights(**dict(zip(self.fields, stacks, strict=True)))
            key, query = keys_and_queries(self.settings.score.kind, stacked)
            affines.extend(map(self._cast, ((stacked.value, stacked.value_bias), key, query)))

        with without_autocast():
            ends = plan_ends(graph, flipped, tables, meanwhile=prepare_weights)
            sums = self._attend(ends, edges, *self._project(outputs, inputs, roots, ends, affines))
            # Last, so that backward takes it first and then frees the gradient of the results.
            onto = self._of_roots(outputs, roots, stacked, ptr, owner_ptr)
            return outputs.split(collect(onto, sums, ends.destinations))

    def _cast(self, affine: Affine) -> Affine:
        (weight, bias), dtype = affine, self.settings.dtype
        return cast(weight, dtype), None if bias is None else cast(bias, dtype)

    def _of_roots(
        self, outputs: Parts, roots: Sequence[Tensor], stacked: Weights, ptr: Tensor, owners: Tensor
    ) -> Tensor | None:
        """The root weights and biases of an output are added first: one product for each node."""
        op, dtype = self.schema.op, self.settings.out_dtype
        relations = Segments(op, owners, len(self.schema.names))
        bias = None if stacked.bias is None else relations.total(stacked.bias)
        if stacked.root is not None:
            weight = relations.total(stacked.root.flatten(1)).unflatten(1, stacked.root.shape[1:])
            weight, bias = self._cast((weight, bias))
            x = cast(outputs.cat(roots), weight.dtype)
            return cast(segment_matmul(x, ptr, weight.mT, bias), dtype)
        if bias is None:
            return None
        return Segments(op, ptr, sum(outputs.rows)).spread(cast(bias, dtype))

    def _project(
        self,
        outputs: Parts,
        inputs: Sequence[Tensor],
        roots: Sequence[Tensor],
        ends: Ends,
        affines: Sequence[Affine],
    ) -> Sequence[Tensor]:
        op, (value, key, query) = self.schema.op, affines
        of_sources = [Projection(ends.sources, *value), Projection(ends.sources, *key)]
        of_roots = [Projection(ends.destinations, *query)]
        if self.are_ends_alike:
            return project(op, outputs, self.readers, inputs, of_sources + of_roots)
        return [
            *project(op, outputs, self.readers, inputs, of_sources),
            *project(op, outputs, self.root_readers, roots, of_roots),
        ]

    def _attend(
        self, ends: Ends, edges: Sequence[Tensor], value: Tensor, key: Tensor, query: Tensor
    ) -> Tensor:
        """A row for each pair of a relation and a destination."""
        score, heads, width, concat, dropout, adds_loops, dtype, out_dtype = self.settings
        wide, numbers = wide_dtype(dtype), (ends.edges.source.shape[0], heads)
        if score.kind == "additive":
            query, key = cast(query, wide), cast(key, wide)
        else:
            query, key = query.unflatten(1, (heads, -1)), key.unflatten(1, (heads, -1))
        att = signs(heads, width, value, wide) if score.kind == "gatv2" else None
        mask = factors = None
        if adds_loops:  # They follow the given edges, whose own loops count for nothing.
            source, destination = join(edges, 1)
            mask = value.new_zeros(numbers, dtype=wide)
            mask[: len(source)].masked_fill_((source == destination)[:, None], -math.inf)
        if dropout:
            factors = torch.dropout(value.new_ones(numbers, dtype=wide), dropout, True)
        value = value.unflatten(1, (heads, width))
        operands = Operands(query, key, value, att, edge_score=mask, edge_weight=factors)
        sums = attend(self.schema.op, operands, ends.edges, score)
        return cast(sums.flatten(1), out_dtype) if concat else sums.mean(1, dtype=out_dtype)
