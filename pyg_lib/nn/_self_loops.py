"""Gives nodes a self-loop each, in place of those that they have."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.utils import add_self_loops, remove_self_loops

from pyg_lib.nn._neighborhoods import Neighborhoods, as_rows, unwrap_adjacency
from pyg_lib.ops._aggregate.neighbors import aggregate
from pyg_lib.ops._aggregate.normalize import self_loops
from pyg_lib.ops._reduce.scatter import scatter_mul

_REDUCTIONS = {"add": "sum", "amax": "max", "amin": "min"} | {
    name: name for name in ("sum", "mean", "max", "min")
}


def with_self_loops(layer: Any, given: Neighborhoods, removes: bool) -> Neighborhoods:
    """The old loops are masked. To remove them gives PyG's very list, but waits for the GPU."""
    loops, graph, edge_index, edge_attr = (
        given.loops,
        given.graph,
        given.edge_index,
        given.edge_attr,
    )
    if loops is None:
        return given
    if graph.layout is not torch.strided:  # PyG sorts the loops in, and merges equal edges.
        graph = add_self_loops(remove_self_loops(graph)[0], fill_value=layer.fill_value)[0]
        edge_index, values = unwrap_adjacency(graph)
        edge_attr = None if edge_attr is None else values
        return given._replace(graph=graph, edge_index=edge_index, edge_attr=edge_attr, loops=None)

    is_reversed = layer.flow != "source_to_target"
    is_loop = edge_index[0] == edge_index[1]
    kept = (~is_loop).nonzero()[:, 0] if removes else None
    if edge_attr is not None:
        # Whatever the flow, PyG fills a loop from the edges that end there as they are written.
        owner = edge_index[0 if is_reversed else 1].masked_fill(is_loop, loops).clamp(0, loops)
        filled = _features_of_loops(layer, edge_attr, owner, loops)
        rows = as_rows(edge_attr)
        # A masked NaN would still spread. And torch is slow to select short rows.
        rows = rows.masked_fill(is_loop[:, None], 0) if kept is None else rows.T[:, kept].T
        edge_attr = torch.cat([rows, as_rows(filled)])
    edge_index = edge_index if kept is None else edge_index.index_select(1, kept)
    edge_index = torch.cat([edge_index, self_loops(loops, edge_index)], 1)
    if given.with_weights and isinstance(graph, EdgeIndex):
        graph = add_self_loops(remove_self_loops(graph)[0], num_nodes=loops)[0]
    elif given.with_weights:
        graph = (edge_index.flip(0) if is_reversed else edge_index).long()
    is_masked = None if removes else torch.cat([is_loop, is_loop.new_zeros(loops)])
    return given._replace(
        graph=graph, edge_index=edge_index, edge_attr=edge_attr, loops=None, is_masked=is_masked
    )


def _features_of_loops(layer: Any, edge_attr: Tensor, owner: Tensor, loops: int) -> Tensor:
    """One more owner than there are loops takes the edges that fill none."""
    fill = layer.fill_value
    if not isinstance(fill, str):
        return add_self_loops(owner[:0].expand(2, 0), edge_attr[:0], fill, loops)[1]
    rows = as_rows(edge_attr)
    if fill == "mul":
        return scatter_mul(rows, owner, 0, None, loops + 1)[:loops]
    if fill not in _REDUCTIONS:
        return add_self_loops(owner.long().expand(2, -1), rows, fill, loops + 1)[1][-loops - 1 : -1]
    each = torch.arange(owner.shape[0], dtype=owner.dtype, device=owner.device)
    op, ends = type(layer).__name__, torch.stack([each, owner])
    return aggregate(op, rows, ends, None, loops + 1, _REDUCTIONS[fill], checks_ids=False)[:loops]
