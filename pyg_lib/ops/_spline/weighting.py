"""`spline_weighting`, in the two steps of `relational_matmul`.

Each entry of `basis` is an edge from its row to that same row, and a pair of its own. So one sort
gives the whole plan.
"""

import torch
from torch import Tensor

from pyg_lib._runtime.autocast import autocast_all
from pyg_lib._runtime.checks import (
    Sizes,
    check_alike,
    check_count,
    check_device,
    check_floating,
    check_ids,
)
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib.ops._relational import forms
from pyg_lib.ops._sort.ids import checked_ids, count_up, sort_types

# Up to this many columns of `x`, as in a first layer, sums are faster than matrix products.
_NARROW = 3

_AXES = {
    "x": ("edges", "in"),
    "grad_out": ("edges", "out"),
    "weight": ("kernel_size", "in", "out"),
    "basis": ("edges", "products"),
}


def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """Multiplies each row by a blend of matrices.

        out[e] = sum(basis[e, s] * x[e] @ weight[weight_index[e, s]] for s)

    Args:
        x: The rows, [E, I].
        weight: One matrix for each control point, [K, I, O].
        basis: The factors of the blend, [E, S].
        weight_index: Their control points, in [0, K), [E, S].

    Returns:
        The products, [E, O].

    Raises:
        RuntimeError: If a control point is out of range, or a shape, dtype or device does not fit.

    Examples:
        >>> x, weight = torch.tensor([[2.0]]), torch.tensor([[[0.0]], [[4.0]], [[8.0]]])
        >>> spline_weighting(x, weight, torch.tensor([[0.75, 0.25]]), torch.tensor([[1, 2]]))
        tensor([[10.]])
    """
    if not torch.jit.is_scripting():
        return _weighting(x, weight, basis, weight_index)
    return torch.ops.pyg.spline_weighting(x, weight, basis, weight_index)


class _Entries:
    """The entries of `weight_index`, sorted by their matrix."""

    def __init__(self, op: str, weight_index: Tensor, kernel_size: int) -> None:
        rows, products = weight_index.shape
        ids = checked_ids(op, "weight_index", weight_index.flatten(), kernel_size)
        matrix_ptr, self.order = sort_types(op, ids, kernel_size)
        each_ptr, row_ptr = count_up(rows * products + 1, ids), count_up(rows + 1, ids) * products
        each, row = each_ptr[:-1], self.order // products
        self.place = each.scatter(0, self.order.long(), each)
        self.as_edges = each_ptr, row, each, row_ptr, self.place, self.place, False
        self.as_pairs = matrix_ptr, row, row_ptr, self.place

    def scale(self, basis: Tensor, x: Tensor) -> Tensor:
        """Each entry's row of `x`, times its factor."""
        factors = basis.flatten().index_select(0, self.order)
        return forms.sum_into_pairs(factors, x, *self.as_edges)

    def blend(self, x: Tensor, weight: Tensor, basis: Tensor) -> Tensor:
        return forms.matmul_into_destinations(weight, self.scale(basis, x), *self.as_pairs)


def _weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    op = "spline_weighting"
    x, weight, basis = _checked(op, weight_index, x=x, weight=weight, basis=basis)
    kernel_size, in_width, out_width = weight.shape
    if 0 < in_width <= _NARROW and in_width < out_width:
        return _sum_weight_rows(op, x, weight, basis, weight_index)
    return _Entries(op, weight_index, kernel_size).blend(x, weight, basis)


def _sum_weight_rows(
    op: str, x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor
) -> Tensor:
    """The same as one weighted sum of rows of `weight`, which stores no product for each entry."""
    (kernel_size, in_width, _), (rows, products) = weight.shape, basis.shape
    ids = checked_ids(op, "weight_index", weight_index.flatten(), kernel_size)
    source = (ids.unsqueeze(1) * in_width + count_up(in_width, ids)).flatten()
    source_ptr, order = sort_types(op, source, kernel_size * in_width)
    terms = products * in_width
    row = count_up(rows, ids).unsqueeze(1).expand(rows, terms).flatten().contiguous()
    row_ptr = count_up(rows + 1, ids) * terms
    structure = row_ptr, source, row, source_ptr, order, row.index_select(0, order), False
    factors = (basis.unsqueeze(2) * x.unsqueeze(1)).flatten()
    return forms.sum_into_pairs(factors, weight.flatten(0, 1), *structure)


def _backward_x(grad: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    op = "spline_weighting_backward_x"
    grad, weight, basis = _checked(op, weight_index, grad_out=grad, weight=weight, basis=basis)
    return _Entries(op, weight_index, weight.shape[0]).blend(grad, weight.mT, basis)


def _backward_weight(
    grad: Tensor, x: Tensor, basis: Tensor, weight_index: Tensor, kernel_size: int
) -> Tensor:
    op = "spline_weighting_backward_weight"
    grad, x, basis = _checked(op, weight_index, grad_out=grad, x=x, basis=basis)
    check_count(op, "kernel_size", kernel_size)
    entries = _Entries(op, weight_index, kernel_size)
    return forms.outer_into_relations(entries.scale(basis, x), grad, *entries.as_pairs)


def _backward_basis(grad: Tensor, x: Tensor, weight: Tensor, weight_index: Tensor) -> Tensor:
    op = "spline_weighting_backward_basis"
    grad, x, weight = _checked(op, weight_index, grad_out=grad, x=x, weight=weight)
    entries = _Entries(op, weight_index, weight.shape[0])
    grad_scaled = forms.matmul_into_pairs(weight, grad, *entries.as_pairs)
    grad_factors = forms.dot_along_edges(x, grad_scaled, *entries.as_edges)
    return grad_factors.index_select(0, entries.place).view(weight_index.shape)


def _checked(op: str, weight_index: Tensor, **operands: Tensor) -> list[Tensor]:
    """The operands after autocast, if they fit one another."""
    sizes, tensors = Sizes(op), list(autocast_all(list(operands.values())))
    first = next(iter(operands)), tensors[0]
    for name, tensor in zip(operands, tensors, strict=True):
        sizes.bind(name, tensor, _AXES[name])
        check_floating(op, name, tensor)
        check_alike(op, name, tensor, *first)
    check_ids(op, "weight_index", weight_index, _AXES["basis"])
    sizes.bind("weight_index", weight_index, _AXES["basis"])
    check_device(op, "weight_index", weight_index, *first)
    return tensors


define_composite(
    "spline_weighting(Tensor x, Tensor weight, Tensor basis, Tensor weight_index) -> Tensor",
    _weighting,
)
define_composite(
    "spline_weighting_backward_x(Tensor grad_out, Tensor weight, Tensor basis, "
    "Tensor weight_index) -> Tensor",
    _backward_x,
)
define_composite(
    "spline_weighting_backward_weight(Tensor grad_out, Tensor x, Tensor basis, "
    "Tensor weight_index, int kernel_size) -> Tensor",
    _backward_weight,
)
define_composite(
    "spline_weighting_backward_basis(Tensor grad_out, Tensor x, Tensor weight, "
    "Tensor weight_index) -> Tensor",
    _backward_basis,
)
