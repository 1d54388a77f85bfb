"""Allocates the vectors of a plan. Each function takes the device type of its library first."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex


def move_rows(library: str, rows: Tensor, ptr: Tensor, new_ptr: Tensor) -> Tensor:
    out = torch.empty_like(rows)
    loader.load(library).move_rows(rows, ptr, new_ptr, out)
    return out


def group_by_destination(
    library: str, edge_index: Tensor, size: tuple[int, int], with_sources: bool
) -> tuple[SortedEdges, Tensor]:
    record, edges = edge_index.new_empty(2, dtype=torch.int32), edge_index.shape[1]
    new = record.new_empty
    ptr, order, source, group = new(size[1] + 1), new(edges), new(edges), new(edges)
    by_source = (new(size[0] + 1), new(edges), new(edges)) if with_sources else (None,) * 3
    loader.call(
        library, "group_by_destination", edge_index, size[0], ptr, order, source, group,
        *by_source, record,
    )  # fmt: skip
    return SortedEdges(order, ptr, source, group, *_or_empty(by_source, record)), record


def group_by_pair(
    library: str,
    edge_index: Tensor,
    edge_type: Tensor,
    counts: tuple[int, int, int],
    with_sources: bool,
    room_for: Callable[[Tensor], int],
) -> PairIndex:
    (num_relations, num_src, num_dst), edges = counts, edge_index.shape[1]
    record = edge_index.new_empty(2, dtype=torch.int32)
    new = record.new_empty
    order, source, pair = new(edges), new(edges), new(edges)
    by_source = (new(num_src + 1), new(edges), new(edges)) if with_sources else (None,) * 3
    between = new(num_relations + 1), new(edges), record
    relations = (edge_type, None) if edge_type.dim() == 1 else (None, edge_type)
    loader.call(
        library, "group_by_pair", edge_index, *relations, num_src, num_dst, order, source, pair,
        *by_source, *between,
    )  # fmt: skip

    relation_ptr, destination_ptr = new(num_relations + 1), new(num_dst + 1)
    pairs = room_for(record)
    pair_ptr, by_pair = new(pairs + 1), (relation_ptr, new(pairs), destination_ptr, new(pairs))
    loader.call(library, "list_pairs", pair, *between, pair_ptr, *by_pair)
    return PairIndex(order, pair_ptr, source, pair, *_or_empty(by_source, record), *by_pair)


def _or_empty(vectors: tuple[Tensor | None, ...], like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    ptr, order, group = vectors
    if ptr is None or order is None or group is None:
        return (like.new_empty(0),) * 3
    return ptr, order, group
