"""Edges as the planner takes and gives them. `steps.h` has the twin of `EdgeList`."""

from typing import NamedTuple

from torch import Tensor


class EdgeList(NamedTuple):
    """The edges up to `end` of a flat graph, whose node types lie end to end. Their ids count from
    the first node of a type."""

    end: int
    relation: int
    first_source: int
    sources: int
    first_destination: int
    destinations: int


class SortedEdges(NamedTuple):
    """Int32 vectors of edges that are sorted into groups: destinations, or pairs.

    These are the first seven vectors of a `PairIndex`. The last three serve only the gradient of
    the sources, and are empty if that was not asked for.
    """

    edge_order: Tensor
    group_ptr: Tensor
    source: Tensor
    group: Tensor
    source_ptr: Tensor
    source_order: Tensor
    source_group: Tensor

    def by_group(self) -> "Walk":
        return Walk(self.group_ptr, self.source, None)

    def by_source(self) -> "Walk":
        return Walk(self.source_ptr, self.source_group, self.source_order)


class Walk(NamedTuple):
    """The edges of each node at one end. `attention.h` has its twin."""

    ptr: Tensor
    other: Tensor
    """The node at each entry's other end."""
    edge: Tensor | None
    """Each entry's place among the sorted edges, unless that is its own."""


class Rivals(NamedTuple):
    """The groups of edges that share a softmax. `additive.h` has its twin."""

    ptr: Tensor
    order: Tensor | None
    """The edges of each group, unless they lie in that order."""
    group: Tensor
    """Of each edge."""
