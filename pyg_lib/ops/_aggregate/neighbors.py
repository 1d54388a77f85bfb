"""Reduces each node's neighbours, from edges as the caller holds them."""

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.checks import Sizes, check_alike, check_device, check_floating
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.dtypes import cast
from pyg_lib._runtime.modes import are_plain, is_intercepted, may_need_derivatives
from pyg_lib.ops._aggregate.normalize import normalized_sorted, self_loops
from pyg_lib.ops._aggregate.passes import REDUCTIONS
from pyg_lib.ops._aggregate.reduce import reduce_edges
from pyg_lib.ops._graph.edges import sort_edges, start_sorting


def aggregate(
    op: str,
    x: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_dst: int,
    reduce: str,
    checks_ids: bool = True,
) -> Tensor:
    """``out[d] = reduce(edge_weight[e] * x[edge_index[0, e]] for e into d)``. The operands fit.

    Ids that are known to be good need no check, and so no wait for the GPU.
    """
    if is_intercepted() or not are_plain((x, edge_index, edge_weight)):
        return torch.ops.pyg._aggregate(op, x, edge_index, edge_weight, num_dst, reduce)
    size = x.shape[0], num_dst
    records = any(map(may_need_derivatives, (x,) if edge_weight is None else (x, edge_weight)))
    edges, finish = start_sorting(op, edge_index, size, with_sources=records)
    out = _reduce(x, edges, edge_weight, reduce)
    if checks_ids:
        finish()
    return out


def aggregate_normalized(
    op: str, x: Tensor, edge_index: Tensor, dtype: torch.dtype, adds_loops: bool, reduce: str
) -> Tensor:
    """With the weights that `normalized` makes of ones of `dtype`, for plain tensors alone."""
    nodes, given = x.shape[0], edge_index.shape[1] if adds_loops else None
    if adds_loops:
        edge_index = torch.cat([edge_index, self_loops(nodes, edge_index)], 1)
    edges, finish = start_sorting(op, edge_index, (nodes, nodes), may_need_derivatives(x))
    with without_autocast():
        factors, dtype = normalized_sorted(edges, dtype, given), torch.promote_types(x.dtype, dtype)
        out = reduce_edges(cast(x, dtype), edges, cast(factors, dtype), reduce)
    finish()
    return out


def _reduce(x: Tensor, edges: SortedEdges, edge_weight: Tensor | None, reduce: str) -> Tensor:
    factors = None if edge_weight is None else edge_weight.index_select(0, edges.edge_order)
    with without_autocast():  # It leaves a scatter alone too.
        return reduce_edges(x, edges, factors, reduce)


def _registered(
    op: str, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, num_dst: int, reduce: str
) -> Tensor:
    if reduce not in REDUCTIONS:
        raise ValueError(f"{op}: 'reduce' must be one of {REDUCTIONS}, but it is {reduce!r}")
    sizes = Sizes(op)
    sizes.bind("x", x, ("sources", "in"))
    check_floating(op, "x", x)
    sizes.bind("edge_index", edge_index, ("2", "edges"))
    check_device(op, "edge_index", edge_index, "x", x)
    if edge_weight is not None:
        sizes.bind("edge_weight", edge_weight, ("edges",))
        check_alike(op, "edge_weight", edge_weight, "x", x)
    edges = SortedEdges(*sort_edges(op, edge_index, x.shape[0], num_dst))
    return _reduce(x, edges, edge_weight, reduce)


define_composite(
    "_aggregate(str op, Tensor x, Tensor edge_index, Tensor? edge_weight, SymInt num_dst, "
    "str reduce) -> Tensor",
    _registered,
)
