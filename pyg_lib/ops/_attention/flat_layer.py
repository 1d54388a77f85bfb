"""What the passes of attention over a flat graph share."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, chain, compress
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.pick import picker
from pyg_lib.ops._aggregate.flat_graph import Schema
from pyg_lib.ops._attention.ends import Pairs
from pyg_lib.ops._attention.flat_weights import Weights
from pyg_lib.ops._attention.operands import Score
from pyg_lib.ops._attention.pair_rows import Nodes

Kept = dict[str, Tensor]
"""The floats that forward makes for backward, which takes each out after its last use."""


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


class Layer:
    """All that stays the same from batch to batch.

    Its features are the root of each output, and then the other sources. Its parameters are those
    of all relations for one field after another.
    """

    def __init__(
        self, op: str, settings: Settings, relations: Sequence[Relation], are_ends_alike: bool
    ) -> None:
        """`are_ends_alike` if sources and roots can be laid end to end."""
        into: dict[tuple[Hashable, int], list[Relation]] = {}
        for relation in relations:
            into.setdefault((relation.key, relation.root), []).append(relation)
        names, _, xs, _, edges, weights = zip(*chain(*into.values()), strict=True)
        owners = [output for output, each in enumerate(into.values()) for _ in each]
        roots = [root for _, root in into]
        inputs = roots * are_ends_alike
        inputs += [x for x in dict.fromkeys(xs) if x not in inputs]

        self.op, self.settings, self.keys = op, settings, [key for key, _ in into]
        self.first_input = 0 if are_ends_alike else len(roots)
        """Among the features. The inputs are the nodes that the flat graph's edges lead from."""
        sources = list(map(inputs.index, xs))
        self.schema = Schema(op, names, sources, owners, adds_loops=settings.adds_loops)
        self.flipped = Schema(op, names, owners, sources, adds_loops=settings.adds_loops)
        self.owner_ptr = [0, *accumulate(map(len, into.values()))]
        features = roots[: self.first_input] + inputs
        self.readers = [{i} if i < len(roots) else set() for i in range(len(features))]
        """The outputs that depend on each of the features."""
        for source, owner in zip(self.schema.sources, owners, strict=True):
            self.readers[self.first_input + source].add(owner)
        is_given = [place is not None for place in weights[0]]
        self.fields = list(compress(Weights._fields, is_given))
        parameters = chain(*compress(zip(*weights, strict=True), is_given))
        self.operands, self.edges = picker([*features, *parameters]), picker(edges)

    def nodes(
        self, features: Sequence[Tensor], needs_grad: bool, live: Tensor | None = None
    ) -> tuple[Nodes, Nodes]:
        """The inputs, and those that start with the roots. They are one if the ends are alike."""
        dtype, first = self.settings.dtype, self.first_input
        x = Nodes(features[first:], dtype, needs_grad, live)
        return x, Nodes(features[:first], dtype, needs_grad, live) if first else x

    def matters(self, used: Sequence[bool]) -> list[bool]:
        """For each operand, whether an output that is `used` depends on it."""
        outputs = set(compress(range(len(used)), used))
        of_features = [not outputs.isdisjoint(each) for each in self.readers]
        return of_features + list(self.schema.of_destinations(used)) * len(self.fields)


class Plan(NamedTuple):
    """The edges of one batch."""

    edges: SortedEdges
    """From the inputs' nodes to the destinations' pairs, and not yet listed by source."""
    destinations: Pairs
    edge_ptr: Tensor
    """The sorted edges of each relation."""
    lengths: list[int]
    """How many those are."""
    ptr: Tensor
    """The rows of each output."""
    owners: Tensor
    """The output of each relation."""
    heads: Tensor
    """Their numbers, from 0."""
    mask: Tensor | None
    """An `edge_score` against the edges' own loops, where loops are added."""
