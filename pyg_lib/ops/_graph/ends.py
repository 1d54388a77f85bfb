"""Plans a graph by the pairs of a relation and a source, and lists the ends of a plan."""

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import MOST_IDS, check_count, check_range
from pyg_lib.ops._graph.record import BadGraph, check_ends, read_record


def plan_flipped(
    op: str, edge_index: Tensor, edge_type: Tensor, relations: int, nodes: int
) -> PairIndex:
    """Its destinations are the sources of the edges, and the reverse. It waits once."""
    edges = edge_index.shape[1]
    if (most := max(edges, relations, nodes)) > MOST_IDS:
        check_count(op, "the number of nodes and of edges", most, is_final=True)

    def refuse_bad_ids() -> None:
        check_ends(op, "'edge_index'", edge_index, (nodes, nodes))
        check_range(op, "edge_type", edge_type, relations, BadGraph)

    def room_for(record: Tensor) -> int:
        pairs = read_record(op, record, refuse_bad_ids)
        return min(edges, relations * nodes) if pairs is None else pairs

    if 0 in (relations, nodes):
        refuse_bad_ids()
    planner, counts = kernels_for(edge_index).planner, (relations, nodes, nodes)
    return planner.group_by_pair(edge_index.flip(0), edge_type, counts, True, room_for)


def list_ends(op: str, index: PairIndex) -> SortedEdges:
    """An edge from each pair's destination and each edge's source to the role that it has there."""
    if (ends := index.destination.shape[0] + index.pair.shape[0]) > MOST_IDS:
        check_count(op, "the number of edges and pairs", ends, is_final=True)
    return kernels_for(index.pair).typed_attention.list_ends(index)
