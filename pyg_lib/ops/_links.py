"""Finds which nodes a plan's edges join: the pattern of its matrix, whatever the widths."""

import torch
from torch.utils.weak import WeakIdKeyDictionary

from pyg_lib.ops._checks import check_range
from pyg_lib.ops._pairs import PairIndex
from pyg_lib.ops._sort import count_up
from pyg_lib.reference.assembly import Links

# Keyed by a plan's first vector. So the plan stores nothing more, plans that share their vectors
# share their links, and the links are freed with the last of them.
_known = WeakIdKeyDictionary()


def links_of(op: str, index: PairIndex, diagonal: bool) -> Links:
    """With `diagonal`, one link from each node to itself, even if it has no edge, and no other."""
    known = _known.setdefault(index.edge_order, {})
    if diagonal not in known:
        known[diagonal] = _find_links(op, index, diagonal)
    return known[diagonal]


def _find_links(op: str, index: PairIndex, diagonal: bool) -> Links:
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
        index.relation()[pair].int(),
        index.edge_order[order],
        index.pair_ptr.diff()[pair],
    )
    # Torch's sparse kernels trust their indices. These checks come last because they synchronise,
    # which leaves the links ready for any stream.
    check_range(op, "plan.relation", links.relation, len(index.relation_ptr) - 1)
    check_range(op, "plan.edge_order", index.edge_order, len(index.source))
    check_range(op, "plan.source", index.source, num_src)
    check_range(op, "plan.destination", index.destination, num_dst)
    return links
