"""Graph partitioning. `import pyg_lib` brings this module along only if pymetis can run."""

import torch
from torch import Tensor

from pyg_lib._runtime.counts import as_count


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    """Cuts a graph into parts of like weight, with little weight on the edges between them.

    No part is empty while there are nodes enough. Directions and self-loops are ignored. The
    result does not depend on torch's seed.

    Args:
        rowptr: [N + 1], the offsets of each node's edges in `col`.
        col: [E], the node that each edge leads to.
        num_partitions: The number of parts.
        node_weight: [N], integers that are not negative. By default all are 1.
        edge_weight: [E], likewise.
        recursive: Bisects again and again, instead of cutting into all parts at once.

    Returns:
        [N], the part of each node, as int64.

    Raises:
        ImportError: Without NumPy and pymetis 2025.2.1 or newer.
        RuntimeError: For fewer parts than one, a bad id or offset, or a negative weight.

    Examples:
        The path 0 → 1 → 2 → 3 is cut in the middle:

        >>> a, b, c, d = metis(torch.tensor([0, 1, 2, 3, 3]), torch.tensor([1, 2, 3]), 2).tolist()
        >>> a == b != c == d
        True
    """
    if not torch.jit.is_scripting():
        num_partitions = as_count("metis", "num_partitions", num_partitions)
    parts: Tensor = torch.ops.pyg.metis(
        rowptr, col, num_partitions, node_weight, edge_weight, recursive
    )
    return parts
