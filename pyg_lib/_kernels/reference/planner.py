"""Arranges edges with torch's sorts."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_lib._kernels.reference.ids import search_offsets
from pyg_lib._kernels.reference.sort import counting_sort
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex


def constants(values: Sequence[int], like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=like.device)


def move_rows(rows: Tensor, ptr: Tensor, new_ptr: Tensor) -> Tensor:
    segment = torch.searchsorted(ptr, rows, right=True) - 1
    moved = rows - ptr[segment] + new_ptr[segment]
    return torch.where(moved < new_ptr[segment + 1], moved, new_ptr[-1])


def group_by_destination(
    edge_index: Tensor, size: tuple[int, int], with_sources: bool
) -> tuple[SortedEdges, Tensor]:
    record = edge_index.new_zeros(2, dtype=torch.int32)
    source, destination = (
        _checked(ids, 0, n, record) for ids, n in zip(edge_index, size, strict=True)
    )
    ptr, order = counting_sort(destination, size[1])
    source, group = source[order], destination[order]
    by_source = _by_source(source, group, size[0], with_sources)
    return SortedEdges(order, ptr, source, group, *by_source), record


def group_by_pair(
    edge_index: Tensor,
    edge_type: Tensor,
    counts: tuple[int, int, int],
    with_sources: bool,
    room_for: Callable[[Tensor], int],
) -> PairIndex:
    (num_relations, num_src, num_dst), edges = counts, edge_index.shape[1]
    record = edge_index.new_zeros(2, dtype=torch.int32)
    if edge_type.dim() == 1:
        relation = _checked(edge_type, 0, num_relations, record)
        source = _checked(edge_index[0], 0, num_src, record)
        destination = _checked(edge_index[1], 0, num_dst, record)
    else:
        each_edge = torch.arange(edges, dtype=torch.int32, device=record.device)
        owner = torch.searchsorted(edge_type[:, 0].contiguous(), each_edge, right=True)
        _, relation, first_source, sources, first_destination, destinations = edge_type[owner].T
        source = _checked(edge_index[0], first_source, sources, record)
        destination = _checked(edge_index[1], first_destination, destinations, record)

    keys, order = (relation.long() * num_dst + destination).sort(stable=True)
    begins_pair = keys != torch.cat([keys[:1] - 1, keys[:-1]])
    pair, source = begins_pair.cumsum(0, dtype=torch.int32) - 1, source[order]
    record[1] = begins_pair.sum()
    pair_ptr = search_offsets(pair, room_for(record))

    an_edge = order[pair_ptr[:-1].clamp(max=edges - 1)]
    relation, destination = relation[an_edge], destination[an_edge]
    return PairIndex(
        order.int(),
        pair_ptr,
        source,
        pair,
        *_by_source(source, pair, num_src, with_sources),
        search_offsets(relation, num_relations),
        destination,
        *counting_sort(destination, num_dst),
    )


def _checked(ids: Tensor, first: Tensor | int, count: Tensor | int, record: Tensor) -> Tensor:
    is_bad = (ids < 0) | (ids >= count)
    record[0] |= is_bad.any()
    return (ids + first).masked_fill_(is_bad, 0).int()


def _by_source(
    source: Tensor, group: Tensor, count: int, wanted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    if not wanted:
        return (source.new_empty(0),) * 3
    ptr, order = counting_sort(source, count)
    return ptr, order, group[order]
