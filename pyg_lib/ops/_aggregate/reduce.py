"""The sum, mean, maximum or minimum of the messages in each group of sorted edges."""

from typing import Any

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import are_plain
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._aggregate import passes
from pyg_lib.ops._relational import forms

_Structure = tuple[SortedEdges, str]  # With the reduction.


def reduce_edges(x: Tensor, edges: SortedEdges, factors: Tensor | None, reduce: str) -> Tensor:
    """Of ``factors[e] * x[edges.source[e]]``, for operands that fit the edges and each other.

    A group without edges gives 0. Equal extremes share their gradient as in `scatter_reduce`.
    """
    return _reduce((edges, reduce), x, factors)


class _Reduce(Shortcut):
    refusals = ()

    def compose(self, structure: _Structure, x: Tensor, factors: Tensor | None) -> Tensor:
        edges, reduce = structure
        if reduce not in passes.EXTREMES:
            return forms.sum_into_pairs(factors, x, *edges[1:], reduce == "mean")
        messages = _messages(x, edges, factors)
        groups = edges.group.long().unsqueeze(1).expand_as(messages)
        zeros = x.new_zeros(edges.group_ptr.shape[0] - 1, x.shape[1])
        return zeros.scatter_reduce(0, groups, messages, f"a{reduce}", include_self=False)

    def accepts(self, structure: _Structure, x: Tensor, factors: Tensor | None) -> bool:
        return are_plain(structure[0][:1])

    def check(self, structure: _Structure, *tensors: Tensor) -> None:
        """Whoever sorted the edges has checked them."""

    def run(
        self, needs: Arguments, structure: _Structure, x: Tensor, factors: Tensor | None
    ) -> tuple[Tensor, Arguments]:
        edges, reduce = structure
        dense = None if factors is None else factors.contiguous()
        out, ties = passes.reduce_forward(x, edges, dense, reduce, any(needs))
        if reduce in passes.EXTREMES:
            return out, (x, factors, out, ties)
        return out, (x if needs[1] else None, factors if needs[0] else None, None, None)

    def run_backward(
        self, needs: Arguments, structure: _Structure, saved: Arguments, *grads: Any
    ) -> Arguments:
        (edges, reduce), (x, factors, out, ties), (grad,) = structure, saved, grads
        _check_unchanged(edges, x, factors, grad)
        grad_x = grad_factors = None
        if reduce in passes.EXTREMES:
            operands = grad / ties, edges, factors, x, out
            grad_x = passes.extreme_gradient(*operands) if needs[0] else None
            return grad_x, passes.extreme_gradient_of_factors(*operands) if needs[1] else None
        if needs[0]:
            grad_x = passes.sum_gradient(grad, edges, factors, reduce == "mean")
        if needs[1]:
            divisor_ptr = edges.group_ptr if reduce == "mean" else None
            dot = kernels_for(grad).gather.gather_dot
            grad_factors = dot(x, edges.source, grad, edges.group, divisor_ptr)
        return grad_x, grad_factors

    def compose_backward(
        self, needs: Arguments, structure: _Structure, saved: Arguments, *grads: Any
    ) -> Arguments:
        return compose_gradients(needs, structure, saved, *grads)


def compose_gradients(
    needs: Arguments, structure: _Structure, saved: Arguments, grad: Any
) -> Arguments:
    """Of `x` and the factors. `saved` holds those two, the result and the ties."""
    (edges, reduce), (x, factors, out, ties) = structure, saved
    if reduce not in passes.EXTREMES:
        rest = grad, *edges[1:], reduce == "mean"
        return (
            forms.sum_into_sources(factors, *rest) if needs[0] else None,
            forms.dot_along_edges(x, *rest) if needs[1] else None,
        )
    matches = _messages(x, edges, factors) == out.index_select(0, edges.group)
    terms = matches * (grad / ties).index_select(0, edges.group)
    weighted = terms if factors is None else terms * factors.unsqueeze(1)
    return (
        weighted.new_zeros(x.shape).index_add(0, edges.source, weighted) if needs[0] else None,
        (terms * x.index_select(0, edges.source)).sum(1) if needs[1] else None,
    )


def _messages(x: Tensor, edges: SortedEdges, factors: Tensor | None) -> Tensor:
    rows = x.index_select(0, edges.source)
    return rows if factors is None else rows * factors.unsqueeze(1)


def _check_unchanged(
    edges: SortedEdges, x: Tensor | None, factors: Tensor | None, grad: Tensor
) -> None:
    """Assigning to `.data` can change a saved operand unnoticed."""
    rows = edges.source_ptr.shape[0] - 1, grad.shape[1]
    for saved, shape in (x, rows), (factors, edges.source.shape):
        if saved is not None and (saved.shape, saved.dtype, saved.device) != (
            shape,
            grad.dtype,
            grad.device,
        ):
            raise RuntimeError(
                "aggregate: an argument changed its shape, dtype or device after the forward pass"
            )


_reduce = _Reduce("aggregate")
