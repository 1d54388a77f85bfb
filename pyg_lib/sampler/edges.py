"""`edge_sample` and its op."""

import math

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments, result_dtype


def edge_sample(start: Tensor, rowptr: Tensor, count: int = 0, factor: float = 1.0) -> Tensor:
    """Draws distinct edges of each node, uniformly, and never more than it has.

    Args:
        start: [S], the nodes.
        rowptr: [N + 1], the offsets of each node's edges.
        count: The edges to draw per node. Below 1, `factor` decides.
        factor: A node of degree d gets `ceil(factor * d)` edges.

    Returns:
        The positions of the edges, node after node.

    Raises:
        RuntimeError: For a start that is no node, bad offsets, or a `factor` that decides and is
            negative or not finite.

    Examples:
        >>> rowptr = torch.tensor([0, 4, 5])
        >>> edges = edge_sample(torch.tensor([1, 0]), rowptr, count=2).tolist()
        >>> edges[0], len(edges), set(edges[1:]) < {0, 1, 2, 3}
        (4, 3, True)
    """
    if not torch.jit.is_scripting():
        count = as_count("edge_sample", "count", count)
    edges: Tensor = torch.ops.pyg.edge_sample(start, rowptr, count, factor)
    return edges


def _kernel(start: Tensor, rowptr: Tensor, count: int = 0, factor: float = 1.0) -> Tensor:
    check = Arguments("edge_sample", rowptr.device)
    if count < 1 and not 0 <= factor < math.inf:
        raise check.error(f"'factor' must be finite and not negative, but it is {factor}")
    pointer = check.pointer("rowptr", rowptr)
    nodes = check.seeds("start", start).node_ids(len(pointer) - 1)
    edges = kernels_on(check.device).sampler.edge_sample(
        pointer, int(rowptr[-1]), nodes, count, factor
    )
    return edges.to(result_dtype(start, rowptr))


def _shape(start: Tensor, rowptr: Tensor, count: int = 0, factor: float = 1.0) -> Tensor:
    size = torch.library.get_ctx().new_dynamic_size()
    return rowptr.new_empty(size, dtype=result_dtype(start, rowptr))


define_opaque(
    "edge_sample(Tensor start, Tensor rowptr, int count=0, float factor=1.0) -> Tensor",
    _kernel,
    _shape,
    is_random=True,
)
