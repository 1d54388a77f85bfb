"""Attention over edges."""

from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges, Walk


class Attention(Protocol):
    """Nodes have rows of [heads, width], and sorted edges one number for each head.

    Those numbers and `att` are float32, or float64 beside rows of float64. No kernel makes a row
    for each edge.
    """

    def take(self, numbers: Tensor, order: Tensor) -> Tensor:
        """``numbers[order]``, contiguous."""

    def dot_scores(self, key: Tensor, query: Tensor, edges: SortedEdges) -> Tensor:
        """``key[source] · query[group]``."""

    def leaky_scores(
        self, key: Tensor, query: Tensor, edges: SortedEdges, att: Tensor, slope: float
    ) -> Tensor:
        """``att · leaky_relu(key[source] + query[group])``."""

    def leaky_gradients(
        self,
        grad: Tensor,
        key: Tensor,
        query: Tensor,
        edges: SortedEdges,
        att: Tensor,
        slope: float,
        onto: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Of `key`, `query` and `att`, from that of the scores. The first may be added `onto` a
        contiguous tensor."""

    def weighted_sums(self, weights: Tensor, x: Tensor, walk: Walk) -> Tensor:
        """For each node of the walk, the sum of ``weights[edge] * x[other]``."""

    def weighted_gradients(
        self, grad: Tensor, weights: Tensor, x: Tensor, edges: SortedEdges
    ) -> tuple[Tensor, Tensor]:
        """Of `weights` and `x`, from that of their sums by group."""
