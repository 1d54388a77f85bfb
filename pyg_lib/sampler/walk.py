"""`random_walk` and its op."""

import math

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments, result_dtype


def random_walk(
    rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float = 1.0, q: float = 1.0
) -> Tensor:
    """Walks `walk_length` steps from each seed. A walk stays at a node without out-edges.

    The first step is uniform. From then on, an edge has node2vec's weight:

        1 / p   back to the previous node
        1       to a node that the previous node has an edge to
        1 / q   to any other

    Args:
        rowptr: [N + 1], the offsets of each node's edges in `col`.
        col: [E], the node that each edge leads to.
        seed: [S], the start nodes.
        walk_length: The number of steps.
        p: The return parameter.
        q: The in-out parameter.

    Returns:
        [S, walk_length + 1], the visited nodes, starting with the seed.

    Raises:
        RuntimeError: For a bad id or offset that it reads, a negative `walk_length`, or a `p` or
            `q` that is not positive and finite.

    Examples:
        On the path 0 → 1 → 2:

        >>> rowptr, col = torch.tensor([0, 1, 2, 2]), torch.tensor([1, 2])
        >>> random_walk(rowptr, col, torch.tensor([0, 1]), walk_length=3).tolist()
        [[0, 1, 2, 2], [1, 2, 2, 2]]
    """
    if not torch.jit.is_scripting():
        walk_length = as_count("random_walk", "walk_length", walk_length)
    walks: Tensor = torch.ops.pyg.random_walk(rowptr, col, seed, walk_length, p, q)
    return walks


def _kernel(
    rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float, q: float
) -> Tensor:
    check = Arguments("random_walk", rowptr.device)
    if walk_length < 0:
        raise check.error(f"'walk_length' must not be negative, but it is {walk_length}")
    for name, value in ("p", p), ("q", q):
        if not 0 < value < math.inf:
            raise check.error(f"'{name}' must be positive and finite, but it is {value}")

    graph, seeds = check.graph(rowptr, col), check.seeds("seed", seed)
    seeds.check_yield(max(len(seeds), 1) * walk_length)
    walks = kernels_on(check.device).sampler.random_walk(graph, seeds, walk_length, p, q)
    return walks.to(result_dtype(rowptr, col, seed))


def _shape(
    rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float, q: float
) -> Tensor:
    return rowptr.new_empty(seed.size(0), walk_length + 1, dtype=result_dtype(rowptr, col, seed))


define_opaque(
    "random_walk(Tensor rowptr, Tensor col, Tensor seed, int walk_length, float p, float q)"
    " -> Tensor",
    _kernel,
    _shape,
    is_random=True,
)
