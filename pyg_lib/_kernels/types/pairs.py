"""The vectors of a `RelationPlan`."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges


class PairIndex(NamedTuple):
    """Int32 vectors. Pairs are sorted by relation, then destination, and edges by their pair.

    Pickled plans and exported programs hold them in this order.
    """

    edge_order: Tensor  # Each edge's position in the caller's list.
    pair_ptr: Tensor  # The edges of each pair.
    source: Tensor
    pair: Tensor
    source_ptr: Tensor  # The edges of each source, in the next two.
    source_order: Tensor
    source_pair: Tensor
    relation_ptr: Tensor  # The pairs of each relation.
    destination: Tensor
    destination_ptr: Tensor  # The pairs of each destination, in the next.
    destination_order: Tensor

    def sorted_edges(self) -> SortedEdges:
        return SortedEdges(*self[:7])

    def relation(self) -> Tensor:
        """Of each pair."""
        pairs = torch.arange(self.destination.shape[0], dtype=torch.int32, device=self.pair.device)
        # Not in a slice of them: on CUDA, Inductor would ignore its offset (pytorch#182343).
        return torch.searchsorted(self.relation_ptr, pairs, right=True, out_int32=True) - 1

    def of_edges(self) -> tuple[Tensor, Tensor]:
        """The destination and the relation of each edge."""
        relation = self.relation()
        return self.destination.index_select(0, self.pair), relation.index_select(0, self.pair)

    def weights(self, factors: Tensor | None, mean: bool, dtype: torch.dtype) -> Tensor | None:
        """What multiplies each edge: its factor, and for a mean its share of its pair."""
        if not mean:
            return None if factors is None else factors.to(dtype)
        lengths = self.pair_ptr.diff().to(dtype).index_select(0, self.pair)
        return lengths.reciprocal() if factors is None else factors.to(dtype) / lengths

    def by_pair(self, of_edges: Tensor) -> Tensor:
        """A value for each of the caller's edges, in the order of `source` and `pair`."""
        return of_edges.index_select(0, self.edge_order)

    def by_source(self, of_edges: Tensor) -> Tensor:
        """The same in the order of `source_pair`."""
        return self.by_pair(of_edges).index_select(0, self.source_order)

    def as_given(self, by_pair: Tensor) -> Tensor:
        """Undoes `by_pair`."""
        return torch.zeros_like(by_pair).index_copy(0, self.edge_order.long(), by_pair)
