"""Products of rows that edges pick from up to three matrices, element by element."""

from typing import Protocol

from torch import Tensor


class Triples(Protocol):
    """Except in `narrow_ids`, ids are valid and contiguous int32 vectors. The numbers of the edges
    have the dtype of sums. An absent factor counts as 1."""

    def narrow_ids(
        self, edge_index: Tensor, edge_type: Tensor | None, counts: tuple[int, int, int]
    ) -> tuple[Tensor, Tensor]:
        """Int32 or int64 ids with any strides as int32 rows, and a record. As in the planner's, its
        first entry tells whether an id lies outside its count."""

    def dots(
        self,
        a: Tensor,
        a_ids: Tensor,
        b: Tensor,
        b_ids: Tensor,
        c: Tensor | None,
        c_ids: Tensor | None,
    ) -> Tensor:
        """For each edge, ``sum(a[a_ids[e]] * b[b_ids[e]] * c[c_ids[e]])``."""

    def sums(
        self,
        weights: Tensor | None,
        a: Tensor,
        a_ids: Tensor,
        b: Tensor | None,
        b_ids: Tensor | None,
        ids: Tensor,
        count: int,
    ) -> Tensor:
        """For each of `count` ids, the sum of ``weights[e] * a[a_ids[e]] * b[b_ids[e]]`` over the
        edges that have it in `ids`."""
