"""The small steps of attention across relations. Each is repeatable, and has every derivative."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import Rivals, SortedEdges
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
            return softmax(x, *self.grouping())

    def grouping(self) -> tuple[Any, ...]:
        return self.ptr, self.rows, self.ptr.shape[0] - 1, False, self.op, "graph"


def softmax_among(op: str, scores: Tensor, rivals: Rivals) -> Tensor:
    with without_autocast():
        return _softmax((op, rivals), scores)


def to_pairs(index: PairIndex) -> SortedEdges:
    """An edge from each pair's destination to the pair."""
    (ids, ptr, order), offsets = index[8:], _count(index.destination, 1)
    places = offsets[:-1]
    return SortedEdges(places, offsets, ids, places, ptr, order, order)


def take_rows(x: Tensor, edges: SortedEdges) -> Tensor:
    """Along `to_pairs`. Unlike that of `index_select`, the gradient needs no atomics."""
    return sum_into_pairs(None, x, *edges[1:], False)


def softmax_gradient(weights: Tensor, grad: Tensor, rivals: Rivals) -> Tensor:
    """Straight on the kernels."""
    kernels, weighted = kernels_for(grad), weights * grad
    totals = kernels.gather.gather_sum(weighted, rivals.ptr, rivals.order)
    return weighted.addcmul_(weights, kernels.attention.take(totals, rivals.group), value=-1)


class _Softmax(Shortcut):
    """Keeps its result, which the primitive computes again, and leaves the edges where they are."""

    refusals = ()

    def compose(self, call: tuple[str, Rivals], x: Tensor) -> Tensor:
        return _in_order(softmax, *call, x)

    def accepts(self, call: tuple[str, Rivals], x: Tensor) -> bool:
        group = call[1].group
        return x.shape[0] == group.shape[0] and x.device == group.device

    def check(self, call: tuple[str, Rivals], x: Tensor) -> None:
        """The groups come from a plan."""

    def run(self, needs: Arguments, call: Any, x: Tensor) -> tuple[Tensor, Arguments]:
        out = kernels_for(x).gather.softmax(x, *call[1][:2])
        return out, (out,)

    def run_backward(self, needs: Arguments, call: Any, saved: Arguments, *grads: Any) -> Arguments:
        return (softmax_gradient(saved[0], grads[0], call[1]),)

    def compose_backward(
        self, needs: Arguments, call: Any, saved: Arguments, *grads: Any
    ) -> Arguments:
        return (_in_order(softmax_backward, *call, saved[0], grads[0]),)


def _in_order(step: Callable[..., Tensor], op: str, rivals: Rivals, *numbers: Tensor) -> Tensor:
    ptr, order, group = rivals
    grouping = Segments(op, ptr, group.shape[0]).grouping()
    if order is None:
        return step(*numbers, *grouping)
    return _take(step(*(_take(each, order) for each in numbers), *grouping), _inverse(order))


_softmax = _Softmax("segment_softmax")
