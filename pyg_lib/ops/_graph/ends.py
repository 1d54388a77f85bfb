"""Finds the pairs of a relation and a node that edges touch, at either of their ends."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import MOST_IDS, check_count, check_range
from pyg_lib.ops._graph.record import check_ends, read_record


def pair_ends(
    op: str, edge_index: Tensor, edge_type: Tensor, relations: int, nodes: int
) -> tuple[PairIndex, Tensor]:
    """A plan whose edges are the ends, sources first, and the pair of each end. It waits once."""
    ends = edge_index.flatten()
    if (most := max(ends.shape[0], relations, nodes)) > MOST_IDS:
        check_count(op, "the number of nodes and twice that of edges", most, is_final=True)

    def refuse_bad_ids() -> None:
        check_ends(op, "'edge_index'", edge_index, (nodes, nodes))
        check_range(op, "edge_type", edge_type, relations)

    def room_for(record: Tensor) -> int:
        pairs = read_record(op, record, refuse_bad_ids)
        return min(ends.shape[0], relations * nodes) if pairs is None else pairs

    if 0 in (relations, nodes):
        refuse_bad_ids()
    index = kernels_for(ends).planner.group_by_pair(
        ends.expand(2, -1), torch.cat([edge_type] * 2), (relations, nodes, nodes), False, room_for
    )
    return index, torch.empty_like(index.pair).scatter_(0, index.edge_order.long(), index.pair)
