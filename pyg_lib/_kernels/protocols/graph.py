"""Kernels over whole graphs, which arrive valid and contiguous."""

from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.links import Links


class Assembly(Protocol):
    def sum_links(
        self, weight: Tensor, links: Links, edge_weight: Tensor | None, mean: bool
    ) -> Tensor:
        """Each link's sum of ``edge_weight[e] * weight[relation[e]]``, with a row for each slot.

        `weight` is contiguous, [relations, strips, length].
        """


class Matching(Protocol):
    def greedy_matching(self, rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
        """The lower of each node's id and its partner's. Ids and offsets are int64."""
