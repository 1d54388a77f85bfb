"""Finds which nodes a plan's edges join: the pattern of its matrix, whatever the widths."""

import torch
from torch import Tensor
from torch.utils.weak import TensorWeakRef, WeakIdKeyDictionary

from pyg_lib._kernels.types.links import Links
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib.ops._graph.plan_checks import PAIR_VECTORS, check_values, name_vectors
from pyg_lib.ops._sort.ids import count_up

# Keyed by a plan's first vector. So the plan stores nothing more, plans that share their vectors
# share their links, and the links are freed with the last of them.
_known = WeakIdKeyDictionary()


def links_of(op: str, plan: list[Tensor], diagonal: bool) -> Links:
    """With `diagonal`, one link from each node to itself, even if it has no edge, and no other."""
    known: dict[bool, Links] = {}
    if plan and (entry := _known.get(plan[0])):
        owners, found = entry
        # A list that shares only the first vector is another plan.
        known = found if [id(owner()) for owner in owners] == list(map(id, plan)) else {}
    if diagonal not in known:
        vectors = name_vectors(op, PAIR_VECTORS, plan)
        check_values(op, vectors)  # Torch's sparse kernels trust their indices.
        known[diagonal] = _find_links(PairIndex(**vectors), diagonal)
        _known[plan[0]] = [TensorWeakRef(vector) for vector in plan], known
    return known[diagonal]


def _find_links(index: PairIndex, diagonal: bool) -> Links:
    num_src, num_dst = len(index.source_ptr) - 1, len(index.destination_ptr) - 1
    destination = index.destination.index_select(0, index.pair)
    keys, order = (destination.long() * num_src + index.source).sort(stable=True)
    if diagonal:
        is_loop = (destination == index.source)[order]
        keys, order = keys[is_loop], order[is_loop]
        distinct = count_up(min(num_src, num_dst), keys).long() * (num_src + 1)
    else:
        distinct = keys.unique_consecutive()

    bounds = torch.cat([distinct, keys.new_full((1,), num_dst * num_src)])
    link_destination, pair = (distinct // num_src).int(), index.pair[order]
    links = Links(
        torch.searchsorted(link_destination, count_up(num_dst + 1, keys), out_int32=True),
        link_destination,
        (distinct % num_src).int(),
        torch.searchsorted(keys, bounds, out_int32=True),
        index.relation()[pair],
        index.edge_order[order],
        index.pair_ptr.diff()[pair],
    )
    if keys.is_cuda:  # So that the links are ready for any stream.
        torch.cuda.current_stream(keys.device).synchronize()
    return links
