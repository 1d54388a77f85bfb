"""Graphs for the samplers' tests."""

from functools import partial
from hashlib import sha256

import torch

from pyg_lib import sampler

# The edges 0 to 4 are 0→2, 0→1, 1→2, 2→0, 2→3.
ROWPTR, COL = [0, 2, 3, 5, 5], [2, 1, 2, 0, 3]


def skewed_graph(nodes, most, device="cpu", targets=None):
    """`rowptr` and `col`, with many small degrees and a few up to `most`."""
    degree = (torch.rand(nodes) ** 4 * most).long()
    rowptr = torch.cat([degree.new_zeros(1), degree.cumsum(0)])
    return rowptr.to(device), torch.randint(targets or nodes, (int(rowptr[-1]),)).to(device)


def as_lists(value):
    """A result with lists in place of its tensors."""
    if isinstance(value, tuple):
        return tuple(map(as_lists, value))
    if isinstance(value, dict):
        return {key: as_lists(each) for key, each in value.items()}
    return value.tolist() if torch.is_tensor(value) else value


def sample_in_every_way(seed, threads, device="cpu"):
    """A digest of each sampler's result, on a fixed graph that is large enough for threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)  # In a forked process, torch's own ops hang on more.
    torch.manual_seed(0)
    rowptr, col = skewed_graph(3000, 80, device)
    weight, seeds = torch.rand(len(col)).to(device), col[:2000]
    timed = {"edge_time": torch.arange(len(col), device=device), "seed_time": seeds * 30}
    neighbors = partial(sampler.neighbor_sample, rowptr, col, seeds, [6, 3])
    calls = {
        "uniform": neighbors,
        "replace": partial(neighbors, replace=True),
        "weighted": partial(neighbors, edge_weight=weight),
        "timed": partial(neighbors, disjoint=True, **timed),
        "induced": partial(neighbors, directed=False),
        "one hop": partial(torch.ops.pyg.dist_neighbor_sample, rowptr, col, seeds, 5),
        "edges": partial(sampler.edge_sample, seeds, rowptr, 5),
        "walk": partial(sampler.random_walk, rowptr, col, seeds, 4),
        "biased walk": partial(sampler.random_walk, rowptr, col, seeds, 4, 0.5, 2.0),
    }
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    try:
        return {
            name: sha256(repr(as_lists(call())).encode()).digest() for name, call in calls.items()
        }
    finally:
        torch.set_num_threads(before)
