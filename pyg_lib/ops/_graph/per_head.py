"""Makes each head a graph of its own, so that all heads can weigh the same source rows."""

import torch
from torch import Tensor

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import MOST_IDS, check_count


def per_head(op: str, index: PairIndex, heads: int) -> PairIndex:
    """The sources stay. Head h has the h-th copy of the relations, of the pairs and of the sorted
    edges, and the destinations ``d * heads + h``. The caller's edges become ``e * heads + h``."""
    edges, pairs = index.source.shape[0], index.destination.shape[0]
    for count in edges, index.destination_ptr.shape[0], index.relation_ptr.shape[0]:
        if isinstance(count * heads, int) and count * heads > MOST_IDS:
            check_count(op, "heads times nodes or edges", count * heads, is_final=True)
    head = torch.arange(heads, dtype=torch.int32, device=index.source.device)
    column, first_edge, first_pair = head[:, None], head * edges, head * pairs

    def offsets(ptr: Tensor, firsts: Tensor) -> Tensor:
        return torch.cat([(ptr[:-1] + firsts[:, None]).flatten(), ptr[-1:] * heads])

    # A destination's pairs stand there once for each head.
    ptr, order = index.destination_ptr, index.destination_order
    starts = ptr[:-1, None] * heads + ptr.diff()[:, None] * head
    owner = index.destination.index_select(0, order)
    rank = torch.arange(pairs, device=ptr.device) - ptr.index_select(0, owner)
    places = (starts.T.index_select(1, owner) + rank).flatten()
    by_head = (order + first_pair[:, None]).flatten()
    return PairIndex(
        (index.edge_order * heads + column).flatten(),
        offsets(index.pair_ptr, first_edge),
        index.source.repeat(heads),
        (index.pair + first_pair[:, None]).flatten(),
        index.source_ptr * heads,
        (index.source_order[:, None] + first_edge).flatten(),
        (index.source_pair[:, None] + first_pair).flatten(),
        offsets(index.relation_ptr, first_pair),
        (index.destination * heads + column).flatten(),
        torch.cat([starts.flatten(), ptr[-1:] * heads]),
        torch.empty_like(by_head).scatter(0, places, by_head),
    )
