"""The kernels that need ranges but no graph."""

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler import draw
from pyg_lib._kernels.types.graph import Vector


def edge_sample(rowptr: Vector, num_edges: int, nodes: Tensor, count: int, factor: float) -> Tensor:
    """`count` distinct edges of each node, or if that is below 1, the share `factor` of them."""
    start, degree = rowptr.edge_ranges(nodes, num_edges)
    if count > 0:
        rowptr.check_yield(float(degree.clamp(max=count).float().sum()))
        return draw.uniform(start, degree, count, replace=False)[1]

    def pick(ranges: Tensor, k: int) -> draw.Picks:
        return draw.uniform(start[ranges], degree[ranges], k, replace=False)

    quota = torch.ceil(degree.double() * min(factor, 1))
    rowptr.check_yield(float(quota.sum()))
    return draw.by_quota(quota.long(), pick)[1]


def take_ranges(values: Tensor, start: Tensor, count: Tensor) -> Tensor:
    """The `count[i]` values from `start[i]` on, for each i in turn."""
    return values[draw.every(start, count)[1]].long()
