"""Random walks, uniform or biased as in node2vec (Grover and Leskovec, 2016)."""

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler import draw
from pyg_lib._kernels.types.graph import Graph, Vector


def random_walk(graph: Graph, seeds: Vector, walk_length: int, p: float, q: float) -> Tensor:
    """One row per seed. All walks advance together."""
    first = seeds.node_ids(graph.num_targets)
    steps = first.repeat(walk_length + 1, 1)  # At once, so that too long a walk fails at once.
    for step in range(walk_length if len(first) else 0):
        start, degree = graph.edge_ranges(steps[step])
        if step == 0 or p == q == 1:
            walkers, edges = draw.uniform(start, degree, k=1, replace=True)
        else:
            walkers, edges = _biased_step(graph, steps[step - 1], start, degree, p, q)
        steps[step + 1] = steps[step].index_put((walkers,), graph.targets(edges))
    return steps.T.contiguous()


def _biased_step(
    graph: Graph, previous: Tensor, start: Tensor, degree: Tensor, p: float, q: float
) -> draw.Picks:
    """Weighs a step back by 1/p, one to a neighbour of `previous` by 1, and any other by 1/q."""
    # Rows are stored in any order, so sort the edges that leave `previous` to search them.
    distinct, which = previous.unique(return_inverse=True)
    owner, edges = draw.every(*graph.edge_ranges(distinct))
    near = (owner * graph.num_targets + graph.targets(edges)).sort().values

    def weigh(walkers: Tensor, candidates: Tensor) -> Tensor:
        targets = graph.targets(candidates)
        keys = which[walkers, None] * graph.num_targets + targets
        is_near = near[torch.searchsorted(near, keys).clamp(max=len(near) - 1)] == keys
        divisor = torch.full_like(keys, q, dtype=torch.float64).masked_fill_(is_near, 1)
        divisor.masked_fill_(targets == previous[walkers, None], p)
        return divisor.amin(1, keepdim=True) / divisor  # A plain reciprocal could overflow.

    return draw.weighted(start, degree, k=1, replace=True, weigh=weigh)
