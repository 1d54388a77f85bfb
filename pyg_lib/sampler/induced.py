"""`subgraph` and its op."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._kernels.types.sampling import Options, Relation, Seeds, TypedGraph, offsets_of
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments, result_dtype

Subgraph = tuple[Tensor, Tensor, Tensor | None]


def subgraph(rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool = True) -> Subgraph:
    """The edges among `nodes`, as a graph whose node i is `nodes[i]`.

    Args:
        rowptr: [N + 1], the offsets of each node's edges in `col`.
        col: [E], the node that each edge leads to.
        nodes: [S], distinct nodes.
        return_edge_id: If false, `edge_id` is `None`.

    Returns:
        `(rowptr, col, edge_id)`. Each node's edges keep their order, and `edge_id` holds their
        positions in the given `col`.

    Raises:
        RuntimeError: If a node repeats, or for a bad id or offset that it reads.

    Examples:
        >>> rowptr, col = torch.tensor([0, 2, 3, 5, 5]), torch.tensor([2, 1, 2, 0, 3])
        >>> subgraph(rowptr, col, nodes=torch.tensor([2, 0]))
        (tensor([0, 1, 2]), tensor([1, 0]), tensor([3, 0]))
    """
    induced: Subgraph = torch.ops.pyg.subgraph(rowptr, col, nodes, return_edge_id)
    return induced


def _kernel(rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool) -> Subgraph:
    check = Arguments("subgraph", rowptr.device)
    graph, chosen = check.graph(rowptr, col), check.seeds("nodes", nodes)
    ids, kernels = chosen.node_ids(graph.num_targets), kernels_on(check.device).sampler
    repeats = ids[kernels.number_keys(ids, ids) != torch.arange(len(ids), device=ids.device)]
    if len(repeats) > 0:
        raise chosen.error(f"must be distinct, but it holds {int(repeats[0])} more than once")

    # A sample of no hops, with all edges among its nodes.
    relations = {"": Relation("", "", graph, fanouts=[])}
    typed = TypedGraph(check.device, {"": graph.num_targets}, relations, Options(directed=False))
    edges = kernels.neighbor_sample(typed, {"": Seeds(chosen)}).edges[""]
    dtype = result_dtype(rowptr, col, nodes)
    if (count := len(edges.ids)) > torch.iinfo(dtype).max:  # The new offsets would wrap around.
        raise graph.rowptr.error(
            f"must be non-decreasing, but it gives the nodes {count} overlapping edges"
        )
    return (
        offsets_of(edges.source, len(ids)).to(dtype),
        edges.target.to(dtype),
        edges.ids.to(dtype) if return_edge_id else None,
    )


def _shape(rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool) -> Subgraph:
    dtype = result_dtype(rowptr, col, nodes)
    targets = rowptr.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=dtype)
    edge_ids = torch.empty_like(targets) if return_edge_id else None
    return targets.new_empty(nodes.size(0) + 1), targets, edge_ids


define_opaque(
    "subgraph(Tensor rowptr, Tensor col, Tensor nodes, bool return_edge_id)"
    " -> (Tensor, Tensor, Tensor?)",
    _kernel,
    _shape,
)
