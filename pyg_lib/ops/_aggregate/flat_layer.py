"""What the two passes over a flat graph share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib.ops._aggregate.flat_graph import FlatGraph


class Operands(NamedTuple):
    """Or their gradients. Weights are [out, in], as `Linear` holds them."""

    inputs: Sequence[Any]
    """With root weights, the first are those of the outputs, in their order."""
    weights: Sequence[Any]
    """One for each relation. With none, the reduced sources are added as they are."""
    roots: Sequence[Any]
    """At least one for each output, or none at all."""
    biases: Sequence[Any]


class FlatConv(NamedTuple):
    graph: FlatGraph
    reduce: str
    root_owners: list[int]
    """The output of each root weight, non-decreasing."""
    bias_owners: list[int]
    input_dtype: torch.dtype
    parameter_dtype: torch.dtype
    dtype: torch.dtype
    """Of the products. Only under autocast do the three differ."""


class Kept(NamedTuple):
    """The floats that forward makes for backward."""

    weights: Tensor | None = None  # Stacked.
    roots: Tensor | None = None  # Summed for each output.
    reduced: Tensor | None = None  # A row for each pair.
    # An extreme also needs these: the ties, and a copy of all inputs.
    ties: Tensor | None = None
    sources: Tensor | None = None


class Saved(NamedTuple):
    conv: FlatConv
    operands: Operands
    """Without the biases, and of the inputs only those of the roots: the others may change."""
    kept: Kept
    plan: PairIndex | None
    factors: Tensor | None


def mattering(
    conv: FlatConv, ends: list[tuple[int, int]], counts: Sequence[int], outputs: set[int]
) -> Operands:
    """For each operand, whether one of the `outputs` depends on it.

    `ends` holds the input and the output of each relation.
    """
    read = {source for source, output in ends if output in outputs}
    read.update(outputs if conv.root_owners else ())
    return Operands(
        [i in read for i in range(counts[0])],
        [output in outputs for _, output in ends[: counts[1]]],
        [output in outputs for output in conv.root_owners],
        [output in outputs for output in conv.bias_owners],
    )


def edges_of(index: PairIndex) -> SortedEdges:
    return SortedEdges(*index[:7])
