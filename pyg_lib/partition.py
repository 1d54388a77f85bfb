"""Graph partitioning. `import pyg_lib` brings this module along only if pymetis is installed."""

import torch
from torch import Tensor


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    """Cuts a graph into parts of like weight, with little weight on the edges between them.

    Directions and self-loops are ignored. The result does not depend on torch's seed.

    Args:
        rowptr: [N + 1], the offsets of each node's edges in `col`.
        col: [E], the node that each edge leads to.
        num_partitions: The number of parts.
        node_weight: [N], integers that are not negative. By default all are 1.
        edge_weight: [E], likewise.
        recursive: Bisects again and again, instead of cutting into all parts at once.

    Returns:
        [N], the part of each node, as int64.
    """
    parts: Tensor = torch.ops.pyg.metis(
        rowptr, col, num_partitions, node_weight, edge_weight, recursive
    )
    return parts
