"""The symmetric normalisation of a graph convolution, in steps whose sizes are known."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.dtypes import cast, wide_dtype, widened
from pyg_lib.ops._reduce.scatter import scatter_sum


def self_loops(nodes: int, like: Tensor) -> Tensor:
    return torch.arange(nodes, dtype=like.dtype, device=like.device).expand(2, nodes)


def normalized_sorted(edges: SortedEdges, dtype: torch.dtype, given: int | None) -> Tensor:
    """`normalized` for sorted edges without weights, in a third of its launches.

    If there are loops, they follow the `given` number of edges.
    """
    wide, counts = wide_dtype(dtype), None
    if given is None:
        scale = edges.group_ptr.diff().to(wide).rsqrt_().nan_to_num_(posinf=0)
    else:
        counts = (edges.source != edges.group).logical_or_(edges.edge_order >= given).to(wide)
        degree = kernels_for(counts).gather.gather_sum(counts[:, None], edges.group_ptr, None)
        scale = degree.view(-1).rsqrt_()
    factors = scale.index_select(0, edges.source).mul_(scale.index_select(0, edges.group))
    return cast(factors if counts is None else factors.mul_(counts), dtype)


def normalized(
    edge_index: Tensor, weight: Tensor, nodes: int, loop_weight: float | None, keeps_loops: bool
) -> Tensor:
    """Each edge's weight over the roots of its two ends' weighted in-degrees.

    With `loop_weight`, the weights of a loop at every node follow. A loop among the edges then
    counts for nothing, but with `keeps_loops` it hands its weight on. Bad ids are left for the
    planner to report; there must be a node if there is an edge.
    """
    source, destination = edge_index.clamp(0, nodes - 1).unbind()
    wide = widened(weight)
    if loop_weight is not None:
        is_loop = source == destination
        loops = wide.new_full((nodes + 1,), loop_weight)  # The last takes the other edges.
        if keeps_loops:
            loops = loops.index_put((source.where(is_loop, nodes),), wide)
        wide, loops = wide.masked_fill(is_loop, 0), loops[:nodes]
    degree = scatter_sum(wide, destination, 0, None, nodes)
    if loop_weight is not None:
        degree = degree + loops
    is_alone = degree == 0
    scale = degree.masked_fill(is_alone, 1).rsqrt().masked_fill(is_alone, 0)
    factors = scale.index_select(0, source) * wide * scale.index_select(0, destination)
    if loop_weight is not None:
        factors = torch.cat([factors, scale * loops * scale])
    return factors.to(weight.dtype)
