"""The ends of a flat graph's edges: each is a pair of a relation and a node."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib.ops._graph.record import read_record


class Pairs(NamedTuple):
    """The last four vectors of a `PairIndex`, and one more."""

    relation_ptr: Tensor
    node: Tensor
    node_ptr: Tensor
    node_order: Tensor
    relation: Tensor | None
    """Of each pair, if the score needs it."""


def pairs_of(index: PairIndex, with_relation: bool) -> Pairs:
    ptr, node = index.relation_ptr, index.destination
    relation = segment_of(ptr, node.shape[0]) if with_relation else None
    return Pairs(ptr, node, index.destination_ptr, index.destination_order, relation)


def segment_of(ptr: Tensor, rows: int) -> Tensor:
    """Of each row."""
    each = torch.arange(rows, dtype=torch.int32, device=ptr.device)
    return torch.searchsorted(ptr[1:], each, right=True, out_int32=True)


def plan_sources(
    op: str, edges: SortedEdges, edge_ptr: Tensor, nodes: int, most_pairs: int
) -> tuple[PairIndex, SortedEdges]:
    """The pairs at the sources, and the edges from those. It waits for a GPU.

    `edges` lead from the `nodes`, and `edge_ptr` cuts them into their relations.
    """

    def room_for(record: Tensor) -> int:
        pairs = read_record(op, record, lambda: None)
        return most_pairs if pairs is None else pairs

    relation = segment_of(edge_ptr, edges.source.shape[0])
    counts = edge_ptr.shape[0] - 1, edges.group_ptr.shape[0] - 1, nodes
    flipped = kernels_for(relation).planner.group_by_pair(
        torch.stack([edges.group, edges.source]), relation, counts, False, room_for
    )
    order = flipped.edge_order
    source = torch.empty_like(order).scatter_(0, order.long(), flipped.pair)
    return flipped, SortedEdges(
        edges.edge_order, edges.group_ptr, source, edges.group,
        flipped.pair_ptr, order, flipped.source,
    )  # fmt: skip
