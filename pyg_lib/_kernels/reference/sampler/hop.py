"""Which edges of one type a hop follows."""

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler import draw, weights
from pyg_lib._kernels.types import times
from pyg_lib._kernels.types.graph import MOST_EDGES, Vector
from pyg_lib._kernels.types.sampling import Relation


def in_time(relation: Relation, nodes: Tensor, bounds: Tensor | None) -> tuple[Tensor, Tensor]:
    """The first edge of each node, and how many are no later than its bound."""
    start, count = relation.graph.edge_ranges(nodes)
    if bounds is None or relation.time is None or len(nodes) == 0:
        return start, count
    return start, _count_until(relation, relation.time, nodes, bounds)


def count_candidates(relation: Relation, nodes: Tensor, bounds: Tensor | None) -> Tensor:
    """The edges of each node that can be drawn."""
    start, count = in_time(relation, nodes, bounds)
    return count if relation.weight is None else weights.positive(relation.weight, start, count)[2]


def pick(
    relation: Relation, nodes: Tensor, bounds: Tensor | None, k: int, replace: bool, latest: bool
) -> draw.Picks:
    """`k` edges of each node, or all if `k` is negative. None is late, or has weight 0."""
    if k == 0 or nodes.numel() == 0:
        return nodes[:0], nodes[:0]

    start, count = in_time(relation, nodes, bounds)
    if latest and k > 0 and relation.time is not None:
        start, count = start + (count - k).clamp(min=0), count.clamp(max=k)

    if replace and k * len(nodes) > MOST_EDGES:
        relation.graph.col.check_yield(k * int(count.count_nonzero()))
    if relation.weight is not None:
        return weights.pick(relation.weight, start, count, k, replace)
    return draw.every(start, count) if k < 0 else draw.uniform(start, count, k, replace)


def _count_until(relation: Relation, time: Vector, nodes: Tensor, bounds: Tensor) -> Tensor:
    """How many edges of each node are no later than its bound."""
    # Many subgraphs can share a hub: read its times once.
    distinct, which = nodes.unique(return_inverse=True)
    start, degree = relation.graph.edge_ranges(distinct)
    owner, edges = draw.every(start, degree)
    if time is relation.edge_time:
        read = time.read(edges)
    else:
        read = time.of_nodes(relation.graph.targets(edges))
    in_order = times.join([read])
    if len(nans := (in_order != in_order).nonzero()):
        node = int(distinct[owner[nans[0, 0]]])
        raise time.error(f"must not be NaN, but it is for an edge of node {node}")
    decreases = ~times.is_no_later(in_order[:-1], in_order[1:]) & (owner[1:] == owner[:-1])
    if decreases.any():
        at = int(decreases.nonzero()[0])
        earlier, later = read[at : at + 2].tolist()
        raise time.error(
            f"must be non-decreasing along each node's edges, but node {int(distinct[owner[at]])} "
            f"has a non-sorted temporal neighborhood: {earlier} before {later}"
        )

    # A binary search in every neighbourhood at once, one bit of the answer per step.
    before, degree = (degree.cumsum(0) - degree - 1)[which], degree[which]
    count = torch.zeros_like(nodes)
    for bit in reversed(range(int(degree.max()).bit_length())):
        more = (count + (1 << bit)).minimum(degree)
        count = torch.where(times.is_no_later(in_order[before + more], bounds), more, count)
    return count
