"""Attention over edges."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges, Walk
from pyg_lib._kernels.types.heads import Mixture, Relations


class Attention(Protocol):
    """Nodes have rows of [heads, width], and sorted edges one number for each head.

    Those numbers and `att` are float32, or float64 beside rows of float64. No kernel makes a row
    for each edge.

    Pooling reads rows that all heads share, from `parts` that count as laid end to end.
    """

    def take(self, numbers: Tensor, order: Tensor) -> Tensor:
        """``numbers[order]``, contiguous."""

    def dot_scores(self, key: Tensor, query: Tensor, edges: SortedEdges) -> Tensor:
        """``key[source] · query[group]``."""

    def leaky_scores(
        self,
        key: Tensor,
        query: Tensor,
        edges: SortedEdges,
        att: Tensor,
        slope: float,
        relations: Relations | None = None,
    ) -> Tensor:
        """``att · leaky_relu(key[source] + query[group])``. With `relations`, `att` is a stack."""

    def leaky_gradients(
        self,
        grad: Tensor,
        key: Tensor,
        query: Tensor,
        edges: SortedEdges,
        att: Tensor,
        slope: float,
        onto: Tensor | None = None,
        relations: Relations | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Of `key`, `query` and `att`, from that of the scores. The first may be added `onto` a
        contiguous tensor. With `relations`, the last is each query's share."""

    def weighted_sums(self, weights: Tensor, x: Tensor, walk: Walk) -> Tensor:
        """For each node of the walk, the sum of ``weights[edge] * x[other]``."""

    def weighted_gradients(
        self, grad: Tensor, weights: Tensor, x: Tensor, edges: SortedEdges
    ) -> tuple[Tensor, Tensor]:
        """Of `weights` and `x`, from that of their sums by group."""

    def take_from_parts(self, parts: Sequence[Tensor], index: Tensor) -> Tensor:
        """``parts[index]``, contiguous."""

    def pool_dots(
        self, parts: Sequence[Tensor], source: Tensor, probes: Tensor, group: Tensor
    ) -> Tensor:
        """``parts[source[e]] · probes[group[e], h]``."""

    def pool(self, parts: Sequence[Tensor], source: Tensor, ptr: Tensor, weights: Tensor) -> Tensor:
        """For each segment and head, the sum of ``weights[e, h] * parts[source[e]]``."""

    def unpool(
        self, mixtures: Sequence[Mixture], ptr: Tensor, order: Tensor, onto: Tensor | None
    ) -> Tensor:
        """For each segment, the sum of one or two mixtures over its edges in `order`. It may be
        added `onto` a contiguous matrix."""
