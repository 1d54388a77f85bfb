"""The caller's graph, checked as it is read, so that no call has to scan all of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

# No memory holds more, and torch would not notice if their count overflowed.
MOST_EDGES = 1 << 40

SIGNED_TWINS = {
    torch.bool: torch.int8,
    torch.uint8: torch.int8,
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
}


@dataclass(frozen=True)
class Vector:
    """A one-dimensional argument of an op, which knows its name for the sake of errors."""

    op: str
    name: str
    values: Tensor

    def __len__(self) -> int:
        return self.values.numel()

    def error(self, problem: str) -> RuntimeError:
        return RuntimeError(f"{self.op}: '{self.name}' {problem}")

    def check_yield(self, edges: float) -> None:
        if edges > MOST_EDGES:
            raise self.error(f"would yield a sample of more than {MOST_EDGES} edges")

    def read(self, at: Tensor) -> Tensor:
        """The entries `at` some positions. Torch does not index every unsigned dtype."""
        dtype = self.values.dtype
        return self.values.detach().view(SIGNED_TWINS.get(dtype, dtype))[at].view(dtype)

    def node_ids(self, num_nodes: int, at: Tensor | slice = slice(None)) -> Tensor:
        """The entries `at` some positions, which must each name one of `num_nodes` nodes."""
        ids = self.values[at].long()
        if (bad := first_outside(ids, num_nodes)) is not None:
            raise self.error(f"must hold node ids in [0, {num_nodes}), but it holds {bad}")
        return ids

    def of_nodes(self, nodes: Tensor) -> Tensor:
        self._check_covers(nodes, len(self))
        return self.read(nodes)

    def _check_covers(self, nodes: Tensor, covered: int) -> None:
        if (bad := first_outside(nodes, covered)) is not None:
            raise self.error(f"must cover node {bad}, but it covers only {covered} nodes")

    def edge_ranges(self, nodes: Tensor, num_edges: int) -> tuple[Tensor, Tensor]:
        """The first edge and the degree of each node, if this holds offsets."""
        self._check_covers(nodes, len(self) - 1)
        start, end = self.values[nodes].long(), self.values[1:][nodes].long()
        bad = (start < 0) | (end < start) | (end > num_edges)
        if bad.any():
            raise self.error(
                f"must be non-decreasing from 0 to the number of edges ({num_edges}), but it gives "
                f"node {int(nodes[bad][0])} the edges from {int(start[bad][0])} to "
                f"{int(end[bad][0])}"
            )
        return start, end - start


@dataclass(frozen=True)
class Graph:
    """Compressed rows: node i has the edges from `rowptr[i]` up to `rowptr[i + 1]`."""

    rowptr: Vector
    col: Vector
    num_targets: int

    def edge_ranges(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        return self.rowptr.edge_ranges(nodes, len(self.col))

    def targets(self, edges: Tensor) -> Tensor:
        return self.col.node_ids(self.num_targets, at=edges)


def first_outside(ids: Tensor, size: int) -> int | None:
    """The first of `ids` that is not in [0, size), if there is one."""
    if ids.numel() == 0:
        return None
    low, high = torch.stack(ids.aminmax()).tolist()
    return None if low >= 0 and high < size else int(ids[(ids < 0) | (ids >= size)][0])
