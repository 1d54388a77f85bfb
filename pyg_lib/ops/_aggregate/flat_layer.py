"""What the two passes over a flat graph share."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, chain, compress, count, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.pick import Pick, picker
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, Schema
from pyg_lib.ops._aggregate.tables import flags, upload

_MOST_REACHES = 32


class Operands(NamedTuple):
    """Or their gradients. Weights are [out, in], as `Linear` holds them."""

    inputs: Sequence[Any]
    """With root weights, the first are those of the outputs, in their order."""
    weights: Sequence[Any]
    """One for each relation. With none, the reduced sources are added as they are."""
    roots: Sequence[Any]
    """At least one for each output, or none at all."""
    biases: Sequence[Any]


class Reach(NamedTuple):
    """What some of the outputs depend on."""

    matters: Operands
    """For each operand, whether they do."""
    root_owners: list[int]
    """Of the root weights that matter."""
    bias_owners: list[int]
    hand_out: Pick
    """The gradient of each operand, from: None, those of all inputs and weights, and those of the
    root weights and biases that matter."""


class FlatConv:
    """All of a layer that stays the same from batch to batch."""

    def __init__(
        self,
        schema: Schema,
        reduce: str,
        operands: Operands,
        outputs: int,
        root_owners: list[int],
        bias_owners: list[int],
        dtype: torch.dtype,
    ) -> None:
        """The owners are the output of each root weight and bias, non-decreasing. The products are
        taken in `dtype`, which only under autocast differs from those of the operands."""
        self.schema, self.reduce, self.dtype = schema, reduce, dtype
        self.root_owners, self.bias_owners = root_owners, bias_owners
        self.root_ptr, self.bias_ptr = (
            [bisect_left(owners, output) for output in range(outputs + 1)]
            for owners in (root_owners, bias_owners)
        )
        self.counts = list(map(len, operands))
        self.input_dtype = operands.inputs[0].dtype
        self.parameter_dtype = (operands.weights or operands.roots or operands.inputs)[0].dtype
        ends = accumulate(self.counts, initial=0)
        self._cut = itemgetter(*(slice(start, end) for start, end in pairwise(ends)))
        self._reaches: dict[tuple[bool, ...], Reach] = {}

    def cut(self, flat: Sequence[Any]) -> Operands:
        return Operands(*self._cut(flat))

    def reach(self, used: tuple[bool, ...]) -> Reach:
        """Of the outputs that are `used`."""
        if (reach := self._reaches.get(used)) is None:
            if len(self._reaches) >= _MOST_REACHES:
                self._reaches.clear()
            reach = self._reaches[used] = self._find_reach(used)
        return reach

    def sources_of(self, used: Sequence[bool]) -> set[int]:
        """The inputs whose rows go along edges to an output that is `used`."""
        return set(compress(self.schema.sources, self.schema.of_destinations(used)))

    def _find_reach(self, used: tuple[bool, ...]) -> Reach:
        inputs, weights, roots, _ = self.counts
        read = self.sources_of(used).union(compress(count(), used) if roots else ())
        matters = Operands(
            [i in read for i in range(inputs)],
            self.schema.of_destinations(used)[:weights],
            [used[output] for output in self.root_owners],
            [used[output] for output in self.bias_owners],
        )
        places = [i * does for i, does in enumerate(chain(*matters[:2]), 1)]
        others = count(len(places) + 1)
        places += [next(others) if does else 0 for does in chain(*matters[2:])]
        return Reach(
            matters,
            list(compress(self.root_owners, matters.roots)),
            list(compress(self.bias_owners, matters.biases)),
            picker(places),
        )


class Kept(NamedTuple):
    """The floats that forward makes for backward."""

    weights: Tensor | None = None  # Stacked.
    roots: Tensor | None = None  # Summed for each output.
    reduced: Tensor | None = None  # A row for each pair.
    # An extreme also needs these: the ties, and a copy of all inputs.
    ties: Tensor | None = None
    sources: Tensor | None = None


class Plan(NamedTuple):
    """All else that forward makes for backward."""

    graph: FlatGraph
    """Without the caller's edges."""
    ptr: Tensor
    """The rows of each output."""
    root_owners: Tensor
    bias_owners: Tensor
    pairs: PairIndex | None
    factors: Tensor | None


class Saved(NamedTuple):
    conv: FlatConv
    operands: Operands
    """Without the biases. Of the inputs, only those that the root weights' gradients need."""
    kept: Kept
    plan: Plan

    def only_for(self, used: Sequence[bool]) -> "Saved":
        """Without what could turn the other outputs' zero gradients into NaN at their sources."""
        (weights, _, _, ties, _), (*_, index, factors) = self.kept, self.plan
        unused = [not does for does in self.conv.schema.of_destinations(used)]
        if index is None or not any(unused):
            return self
        if weights is not None:  # On a CPU, a mask takes three times as long.
            (ids,) = upload([list(compress(count(), unused))], weights)
            weights = weights.index_fill(0, ids.long(), 0)
        if ties is not None or factors is not None:
            pairs = flags(unused, index.pair).index_select(0, index.relation())
            if ties is not None:  # A NaN ties with nothing.
                ties = ties.masked_fill(pairs.unsqueeze(1), 1)
            if factors is not None:
                factors = factors.masked_fill(pairs.index_select(0, index.pair), 0)
        kept = self.kept._replace(weights=weights, ties=ties)
        return self._replace(kept=kept, plan=self.plan._replace(factors=factors))
