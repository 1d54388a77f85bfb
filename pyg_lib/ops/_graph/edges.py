"""Sorts the edges of a graph without relations by their destination."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import MOST_IDS, check_count, check_ids
from pyg_lib._runtime.dispatch import Operator
from pyg_lib.ops._graph.record import as_ids, check_ends, fetch, read_record


def count_edges(op: str, name: str, edge_index: Tensor) -> int:
    ends, edges = check_ids(op, name, edge_index, ("2", "edges"))
    if ends != 2:
        raise RuntimeError(
            f"{op}: '{name}' must have shape [2, edges], but it has shape {[ends, edges]}"
        )
    return edges


def start_sorting(
    op: str, edge_index: Tensor, size: tuple[int, int], with_sources: bool
) -> tuple[SortedEdges, Callable[[], object]]:
    """The edges, which are safe to use at once, and a function that raises for a bad id.

    That one waits for the sort. Work that is queued before it keeps the GPU busy meanwhile.
    """
    if (most := max(edge_index.shape[1], *size)) > MOST_IDS:
        check_count(op, "the number of nodes and of edges", most, is_final=True)
    refuse = partial(check_ends, op, "'edge_index'", edge_index, size)
    if 0 in size:
        refuse()
    planner = kernels_for(edge_index).planner
    edges, record = planner.group_by_destination(as_ids(edge_index), size, with_sources)
    arrived = fetch(record)
    return edges, lambda: read_record(op, arrived(), refuse)


class _SortEdges(Operator):
    """The vectors of `SortedEdges`."""

    waits_for_gpu = True

    def check(self, op: str, edge_index: Tensor, num_src: int, num_dst: int) -> None:
        count_edges(op, "edge_index", edge_index)
        check_count(op, "size[0]", num_src)
        check_count(op, "size[1]", num_dst)

    def run(self, op: str, edge_index: Tensor, num_src: int, num_dst: int) -> list[Tensor]:
        edges, finish = start_sorting(op, edge_index, (num_src, num_dst), with_sources=True)
        finish()
        return list(edges)

    def allocate(self, op: str, edge_index: Tensor, num_src: int, num_dst: int) -> list[Tensor]:
        edges = edge_index.shape[1]
        lengths = edges, num_dst + 1, edges, edges, num_src + 1, edges, edges
        return [edge_index.new_empty(length, dtype=torch.int32) for length in lengths]


sort_edges = _SortEdges(
    "_sort_edges(str op, Tensor edge_index, SymInt num_src, SymInt num_dst) -> Tensor[]"
)
sort_edges.batch_with(vmap.one_by_one)
