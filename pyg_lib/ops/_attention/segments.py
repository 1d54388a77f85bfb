"""The small steps of attention across relations. Each is repeatable, and has every derivative."""

from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import without_autocast
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._attention.steps import _count, _inverse, _take
from pyg_lib.ops._reduce.primitives import softmax, softmax_backward, spread, total
from pyg_lib.ops._relational.forms import sum_into_pairs


class Segments(NamedTuple):
    """Runs of the rows of a matrix."""

    op: str
    ptr: Tensor
    rows: int

    def spread(self, x: Tensor) -> Tensor:
        return spread(x, *self.grouping())

    def total(self, x: Tensor) -> Tensor:
        return total(x, *self.grouping())

    def softmax(self, x: Tensor) -> Tensor:
        with without_autocast():
            return _softmax(self, x)

    def grouping(self) -> tuple[Any, ...]:
        return self.ptr, self.rows, self.ptr.shape[0] - 1, False, self.op, "graph"


def sort_valid(edge_index: Tensor, size: tuple[int, int], with_sources: bool) -> SortedEdges:
    """Ids that come from a plan need no check, and so no wait."""
    return kernels_for(edge_index).planner.group_by_destination(edge_index, size, with_sources)[0]


def softmax_by_id(op: str, scores: Tensor, ids: Tensor, count: int) -> Tensor:
    """Over the rows that have the same one of `count` ids, wherever they lie."""
    order, ptr = sort_valid(ids.expand(2, -1), (count, count), with_sources=False)[:2]
    return _take(Segments(op, ptr, ids.shape[0]).softmax(_take(scores, order)), _inverse(order))


def lone_edges(ids: Tensor, ptr: Tensor, order: Tensor) -> SortedEdges:
    """An edge from each of `ids` to its own place. `ptr` and `order` list the places of each id."""
    offsets = _count(ids, 1)
    places = offsets[:-1]
    return SortedEdges(places, offsets, ids, places, ptr, order, order)


def to_pairs(index: PairIndex) -> SortedEdges:
    """From each pair's destination to the pair."""
    return lone_edges(index.destination, index.destination_ptr, index.destination_order)


def take_rows(x: Tensor, edges: SortedEdges) -> Tensor:
    """Along `lone_edges`. Unlike that of `index_select`, the gradient needs no atomics."""
    return sum_into_pairs(None, x, *edges[1:], False)


class _Softmax(Shortcut):
    """Keeps its result, which the primitive computes again."""

    refusals = ()

    def compose(self, segments: Segments, x: Tensor) -> Tensor:
        return softmax(x, *segments.grouping())

    def accepts(self, segments: Segments, x: Tensor) -> bool:
        return x.shape[0] == segments.rows and x.device == segments.ptr.device

    def check(self, segments: Segments, x: Tensor) -> None:
        """The offsets come from a plan."""

    def run(self, needs: Arguments, segments: Segments, x: Tensor) -> tuple[Tensor, Arguments]:
        op, ptr, _ = segments
        out = kernels_for(x).groups.softmax((op, "graph"), x, ptr, ptr.shape[0] - 1)
        return out, (out,)

    def run_backward(
        self, needs: Arguments, segments: Segments, saved: Arguments, *grads: Any
    ) -> Arguments:
        (_, ptr, rows), (out,), (grad,) = segments, saved, grads
        kernels, weighted = kernels_for(grad).gather, out * grad
        totals = kernels.spread(kernels.gather_sum(weighted, ptr, None), ptr, rows, False)
        return (weighted.addcmul_(out, totals, value=-1),)

    def compose_backward(
        self, needs: Arguments, segments: Segments, saved: Arguments, *grads: Any
    ) -> Arguments:
        return (softmax_backward(saved[0], grads[0], *segments.grouping()),)


_softmax = _Softmax("segment_softmax")
