"""Clustering by a random greedy matching."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.checks import (
    Sizes,
    check_device,
    check_ids,
    check_numbers,
    check_range,
    count_segments,
)
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.ops._points.arguments import read_offsets

_OP = "graclus_cluster"


def graclus_cluster(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    """Lets the nodes, in random order, each pair up with a neighbour that is still free.

    Args:
        rowptr: The offsets of each node's edges, [N + 1].
        col: The edges' targets, [E].
        weight: [E]. A node takes its heaviest free neighbour, the last one on ties, and never one
            of negative weight. Without weights it takes the first.

    Returns:
        For each node the lower id of its pair, or its own if it stays alone, [N].

    Raises:
        RuntimeError: If `rowptr` holds no non-decreasing offsets from 0 to E, a target is no node,
            or a shape, dtype or device does not fit.

    Examples:
        Node 0 and node 2 are neighbours:

        >>> graclus_cluster(torch.tensor([0, 1, 1, 2]), torch.tensor([2, 0]))
        tensor([0, 1, 0])
    """
    return torch.ops.pyg.graclus_cluster(rowptr, col, weight)


def _graclus_cluster(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    _check(rowptr, col, weight)
    rowptr = read_offsets(_OP, "rowptr", rowptr, "col", col)
    check_range(_OP, "col", col, len(rowptr) - 1)
    weight = None if weight is None else weight.detach()
    return kernels_for(col).matching.greedy_matching(rowptr, col.long().contiguous(), weight)


def _check(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> None:
    count_segments(_OP, "rowptr", rowptr)
    sizes = Sizes(_OP)
    (sizes["edges"],) = check_ids(_OP, "col", col, ("edges",))
    check_device(_OP, "rowptr", rowptr, "col", col)
    if weight is not None:
        sizes.bind("weight", weight, ("edges",))
        check_numbers(_OP, "weight", weight)
        check_device(_OP, "weight", weight, "col", col)


def _shape(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    _check(rowptr, col, weight)
    return col.new_empty(rowptr.shape[0] - 1, dtype=torch.int64)


define_opaque(
    "graclus_cluster(Tensor rowptr, Tensor col, Tensor? weight=None) -> Tensor",
    _graclus_cluster,
    _shape,
    is_random=True,
)
