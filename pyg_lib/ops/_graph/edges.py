"""Sorts the edges of a graph without relations by their destination."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.checks import MOST_IDS, check_count, check_ids
from pyg_lib._runtime.dispatch import Operator
from pyg_lib.ops._graph.record import as_ids, check_ends, read_record


def start_sorting(
    op: str, edge_index: Tensor, size: tuple[int, int], with_sources: bool
) -> tuple[SortedEdges, Tensor]:
    """The edges are safe to use at once. Work queued before `finish_sorting` hides its wait."""
    if (most := max(edge_index.shape[1], *size)) > MOST_IDS:
        check_count(op, "the number of nodes and of edges", most, is_final=True)
    if 0 in size:
        check_ends(op, "'edge_index'", edge_index, size)
    return kernels_for(edge_index).planner.group_by_destination(
        as_ids(edge_index), size, with_sources
    )


def finish_sorting(op: str, edge_index: Tensor, size: tuple[int, int], record: Tensor) -> None:
    read_record(op, record, lambda: check_ends(op, "'edge_index'", edge_index, size))


class _SortEdges(Operator):
    """The vectors of `SortedEdges`."""

    waits_for_gpu = True

    def check(self, op: str, edge_index: Tensor, num_src: int, num_dst: int) -> None:
        if check_ids(op, "edge_index", edge_index, ("2", "edges"))[0] != 2:
            raise RuntimeError(
                f"{op}: 'edge_index' must have shape [2, edges], but it has shape "
                f"{list(edge_index.shape)}"
            )
        check_count(op, "num_dst", num_dst)

    def run(self, op: str, edge_index: Tensor, num_src: int, num_dst: int) -> list[Tensor]:
        edges, record = start_sorting(op, edge_index, (num_src, num_dst), with_sources=True)
        finish_sorting(op, edge_index, (num_src, num_dst), record)
        return list(edges)

    def allocate(self, op: str, edge_index: Tensor, num_src: int, num_dst: int) -> list[Tensor]:
        edges = edge_index.shape[1]
        lengths = edges, num_dst + 1, edges, edges, num_src + 1, edges, edges
        return [edge_index.new_empty(length, dtype=torch.int32) for length in lengths]


sort_edges = _SortEdges(
    "_sort_edges(str op, Tensor edge_index, SymInt num_src, SymInt num_dst) -> Tensor[]"
)
