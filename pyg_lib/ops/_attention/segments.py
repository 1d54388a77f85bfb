"""The small steps between the gathers of attention. Each gives the same bits in every run."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import MOST_IDS, check_count
from pyg_lib.ops._attention.orders import inverse_of, take_numbers
from pyg_lib.ops._reduce.primitives import softmax, softmax_backward, spread, total


class Segments(NamedTuple):
    """Runs of the rows of a matrix."""

    op: str
    ptr: Tensor
    rows: int

    def spread(self, x: Tensor) -> Tensor:
        return spread(x, *self._grouping())

    def total(self, x: Tensor) -> Tensor:
        return total(x, *self._grouping())

    def softmax(self, x: Tensor) -> Tensor:
        return softmax(x, *self._grouping())

    def softmax_backward(self, out: Tensor, grad: Tensor) -> Tensor:
        return softmax_backward(out, grad, *self._grouping())

    def _grouping(self) -> tuple[Any, ...]:
        return self.ptr, self.rows, self.ptr.shape[0] - 1, False, self.op, "graph"


def list_ends(op: str, index: PairIndex) -> SortedEdges:
    """An edge from each pair's destination and each edge's source to the role that it has there."""
    if (ends := index.destination.shape[0] + index.pair.shape[0]) > MOST_IDS:
        check_count(op, "the number of edges and pairs", ends, is_final=True)
    return kernels_for(index.pair).typed_attention.list_ends(index)


def subdivide(ids: Tensor, parts: int) -> Tensor:
    """The ids of the parts of each, if all have as many."""
    first = torch.arange(parts, dtype=ids.dtype, device=ids.device)
    return first.add(ids.unsqueeze(1), alpha=parts).flatten()


def softmax_among(op: str, scores: Tensor, ptr: Tensor, order: Tensor | None) -> Tensor:
    """Over groups that are given as in `Rivals`."""
    segments = Segments(op, ptr, scores.shape[0])
    if order is None:
        return segments.softmax(scores)
    return take_numbers(segments.softmax(take_numbers(scores, order)), inverse_of(order))
