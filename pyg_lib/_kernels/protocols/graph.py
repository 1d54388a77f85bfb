"""Kernels over whole graphs. Except for the planner, they get them valid and contiguous."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.links import Links
from pyg_lib._kernels.types.pairs import PairIndex


class Planner(Protocol):
    """`edge_index` [2, E] and `edge_type` are int32 or int64, with any strides and values.

    If there is an edge, no count is 0. A bad id counts as 0, and sets the first entry of the
    int32 record that is returned. Nothing here waits for the device.
    """

    def constants(self, values: Sequence[int], like: Tensor) -> Tensor:
        """As int32 on the device of `like`, in a way that a CUDA graph can capture."""

    def move_rows(self, rows: Tensor, ptr: Tensor, new_ptr: Tensor) -> Tensor:
        """Where each of the valid `rows` lies once some segments of `ptr` are emptied, as in
        `new_ptr`. Those of an emptied one lie at the end, `new_ptr[-1]`. All are int32."""

    def group_by_destination(
        self, edge_index: Tensor, size: tuple[int, int], with_sources: bool
    ) -> tuple[SortedEdges, Tensor]:
        """The edges, and the record."""

    def group_by_pair(
        self,
        edge_index: Tensor,
        edge_type: Tensor,
        counts: tuple[int, int, int],
        with_sources: bool,
        room_for: Callable[[Tensor], int],
    ) -> PairIndex:
        """`edge_type` is a vector, or an int32 matrix with an `EdgeList` in each row.

        `counts` are those of the relations, sources and destinations. `room_for(record)` says how
        many pairs to make: as many as the record's second entry, or up to one for each edge. Spare
        ones have no edges, and repeat the relation and the destination of the last pair.
        """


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
