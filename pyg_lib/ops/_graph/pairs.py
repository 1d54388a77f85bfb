"""Groups the edges of a graph into pairs of a relation and a destination."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import MOST_IDS, check_count, check_ids, check_range
from pyg_lib._runtime.counts import as_count, as_pair
from pyg_lib._runtime.dispatch import Operator, define_composite
from pyg_lib._runtime.modes import is_jit_tracing
from pyg_lib.ops._graph.edges import count_edges
from pyg_lib.ops._graph.record import as_ids, read_record

_OP = "RelationPlan"
_COUNTS = "num_relations", "size[0]", "size[1]"


def sorted_ids(vectors: list[Tensor]) -> Tensor:
    """The source, destination and relation of a `PairIndex`'s edges, [3, E], in its order."""
    # TorchScript compiles this, and cannot name the fields of a list.
    _, _, source, pair, _, _, _, relation_ptr, destination, _, _ = vectors
    relation = torch.searchsorted(relation_ptr, pair, right=True, out_int32=True) - 1
    return torch.stack([source, destination.index_select(0, pair), relation])


def find_pairs(
    edge_index: Tensor, edge_type: Tensor, num_relations: int, size: tuple[int, int]
) -> list[Tensor]:
    """The fields of a `PairIndex`."""
    if not torch.jit.is_scripting():
        return _find_pairs(edge_index, edge_type, num_relations, size)
    return torch.ops.pyg._find_pairs(edge_index, edge_type, num_relations, size[0], size[1])


def _find_pairs(edge_index: Tensor, edge_type: Tensor, relations: Any, size: Any) -> list[Tensor]:
    counts = relations, *as_pair(_OP, size)
    if is_jit_tracing():  # An integer argument would become a constant of the trace.
        tensors = [n if isinstance(n, Tensor) else torch.full((), n, device="cpu") for n in counts]
        return torch.ops.pyg._find_pairs_in_trace(edge_index, edge_type, tensors)
    named = zip(_COUNTS, counts, strict=True)
    return _find(edge_index, edge_type, *(as_count(_OP, name, count) for name, count in named))


def group_by_pair(
    op: str,
    edge_index: Tensor,
    edge_type: Tensor,
    counts: tuple[int, int, int],
    refuse_bad_ids: Callable[[], None],
) -> PairIndex:
    """For so many relations, sources and destinations, which int32 can count. It waits once."""

    def room_for(record: Tensor) -> int:
        pairs = read_record(op, record, refuse_bad_ids)
        return min(edge_type.shape[0], counts[0] * counts[2]) if pairs is None else pairs

    if 0 in counts:
        refuse_bad_ids()
    planner = kernels_for(edge_type).planner
    return planner.group_by_pair(as_ids(edge_index), as_ids(edge_type), counts, True, room_for)


class FindPairs(Operator):
    waits_for_gpu = True

    def check(self, edge_index: Tensor, edge_type: Tensor, *counts: int) -> None:
        edges = count_edges(_OP, "edge_index", edge_index)
        (length,) = check_ids(_OP, "edge_type", edge_type, ("edges",))
        if length != edges or edge_type.device != edge_index.device:
            raise RuntimeError(
                f"{_OP}: 'edge_type' must have one entry for each column of 'edge_index' ({edges} "
                f"on {edge_index.device}), but it has {length} on {edge_type.device}"
            )
        for name, count in zip(_COUNTS, counts, strict=True):
            check_count(_OP, name, count)

    def run(self, edge_index: Tensor, edge_type: Tensor, *counts: Any) -> list[Tensor]:
        edges = edge_type.shape[0]
        if max(edges, *counts) > MOST_IDS:
            for name, count in zip(("len(edge_type)", *_COUNTS), (edges, *counts), strict=True):
                check_count(_OP, name, count, is_final=True)
        num_relations, num_src, num_dst = counts

        def refuse_bad_ids() -> None:
            check_range(_OP, "edge_type", edge_type, num_relations)
            check_range(_OP, "edge_index[0]", edge_index[0], num_src)
            check_range(_OP, "edge_index[1]", edge_index[1], num_dst)

        return list(group_by_pair(_OP, edge_index, edge_type, counts, refuse_bad_ids))

    def allocate(self, edge_index: Tensor, edge_type: Tensor, *counts: int) -> list[Tensor]:
        num_relations, num_src, num_dst = counts
        edges, pairs = edge_type.shape[0], cast(int, torch.library.get_ctx().new_dynamic_size())
        lengths = [edges, pairs + 1, edges, edges, num_src + 1, edges, edges]
        lengths += [num_relations + 1, pairs, num_dst + 1, pairs]
        return [edge_type.new_empty(length, dtype=torch.int32) for length in lengths]


_find = FindPairs(
    "_find_pairs(Tensor edge_index, Tensor edge_type, SymInt num_relations, SymInt num_src, "
    "SymInt num_dst) -> Tensor[]"
)
define_composite(
    "_find_pairs_in_trace(Tensor edge_index, Tensor edge_type, Tensor[] counts) -> Tensor[]",
    lambda edge_index, edge_type, counts: _find(edge_index, edge_type, *map(int, counts)),
)
