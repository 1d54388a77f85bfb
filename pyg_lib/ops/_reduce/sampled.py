"""Arithmetic on rows that two indices pick."""

import operator

import torch
from torch import Tensor

from pyg_lib._runtime.checks import check_alike, check_ids, shape_of
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib.ops._reduce.grouping import from_index

_OPERATORS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


def sampled_add(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    """Adds the rows that two indices pick.

        result = left[left_index] + right[right_index]

    Args:
        left: [L, F].
        right: [R, F], with the dtype and device of `left`.
        left_index: Rows of `left`, [N]. By default all.
        right_index: Rows of `right`, likewise.

    Returns:
        The sums, [N, F].

    Raises:
        RuntimeError: If an index names no row, or the picked rows differ in shape, dtype or device.

    Examples:
        >>> left, right = torch.tensor([[6], [8]]), torch.tensor([[1], [2], [4]])
        >>> sampled_add(left, right, torch.tensor([1, 1, 0])).tolist()
        [[9], [10], [10]]
    """
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "add")


def sampled_sub(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    """`left[left_index] - right[right_index]`, with the shapes and errors of `sampled_add`.

    Examples:
        >>> left, right = torch.tensor([[6], [8]]), torch.tensor([[1], [2], [4]])
        >>> sampled_sub(left, right, torch.tensor([1, 1, 0])).tolist()
        [[7], [6], [2]]
    """
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "sub")


def sampled_mul(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    """`left[left_index] * right[right_index]`, with the shapes and errors of `sampled_add`.

    Examples:
        >>> left, right = torch.tensor([[6], [8]]), torch.tensor([[1], [2], [4]])
        >>> sampled_mul(left, right, torch.tensor([1, 1, 0])).tolist()
        [[8], [16], [24]]
    """
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "mul")


def sampled_div(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    """`left[left_index] / right[right_index]`, with the shapes and errors of `sampled_add`.

    Integers give floats.

    Examples:
        >>> left, right = torch.tensor([[6], [8]]), torch.tensor([[1], [2], [4]])
        >>> sampled_div(left, right, torch.tensor([1, 1, 0])).tolist()
        [[8.0], [4.0], [1.5]]
    """
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "div")


def _sampled_op(
    left: Tensor, right: Tensor, left_index: Tensor | None, right_index: Tensor | None, how: str
) -> Tensor:
    if how not in _OPERATORS:
        raise RuntimeError(f"sampled_op: 'op' must be one of {list(_OPERATORS)}, but it is {how!r}")
    op = f"sampled_{how}"
    check_alike(op, "right", right, "left", left)
    left, right = _pick(op, "left", left, left_index), _pick(op, "right", right, right_index)
    if left.shape != right.shape:
        raise RuntimeError(
            f"{op}: the rows picked from 'left' and 'right' must have one shape, but they have "
            f"{list(left.shape)} and {list(right.shape)}"
        )
    return _OPERATORS[how](left, right)


def _pick(op: str, name: str, rows: Tensor, index: Tensor | None) -> Tensor:
    shape_of(op, name, rows, ("rows", "width"))
    if index is None:
        return rows
    check_ids(op, f"{name}_index", index, ("rows",))
    return from_index(op, rows, index, f"{name}_index").spread(rows)


define_composite(
    "sampled_op(Tensor left, Tensor right, Tensor? left_index, Tensor? right_index, str op) "
    "-> Tensor",
    _sampled_op,
)
