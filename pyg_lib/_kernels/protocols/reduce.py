"""Reductions over rows."""

from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.protocols.sort import Label


class Gather(Protocol):
    """Over gathered rows, of which none is kept. Indices are valid, contiguous and int32."""

    def gather_sum(
        self,
        x: Tensor,
        ptr: Tensor,
        index: Tensor | None,
        weights: Tensor | None = None,
        mean: bool = False,
        divisor_ptr: Tensor | None = None,
    ) -> Tensor:
        """For each segment of `ptr`, the sum or mean of ``weights[e] * x[index[e]]``.

        No index stands for all rows in their order. With `divisor_ptr`, row r of `x` counts divided
        by the length of segment r there.
        """

    def gather_add(self, x: Tensor, ptr: Tensor, index: Tensor, out: Tensor) -> None:
        """Adds each segment's sum to its row of the contiguous `out`."""

    def spread(self, x: Tensor, ptr: Tensor, rows: int, mean: bool) -> Tensor:
        """Row s of `x` for each entry of segment s. `mean` divides by the segment's length."""

    def softmax(self, x: Tensor, ptr: Tensor, index: Tensor | None) -> Tensor:
        """Within each segment, which together list each row once. Rows keep their places."""

    def gather_extreme(
        self,
        x: Tensor,
        ptr: Tensor,
        index: Tensor,
        weights: Tensor | None,
        is_max: bool,
        with_ties: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Each segment's largest or smallest ``weights[e] * x[index[e]]``, or 0 if it has none.

        The ties are what `scatter_reduce` divides the gradient by: the entries that equal the
        result, and one more where that is 0.
        """

    def gather_matches(
        self,
        x: Tensor,
        extremes: Tensor,
        shares: Tensor,
        ptr: Tensor,
        index: Tensor,
        weights: Tensor | None,
    ) -> Tensor:
        """The gradient of `x` in `gather_extreme`, from segments that list the edges of each row.

        An edge brings ``weights[e] * shares[index[e]]`` where its message equals that extreme.
        """

    def gather_dot(
        self, a: Tensor, a_index: Tensor, b: Tensor, b_index: Tensor, divisor_ptr: Tensor | None
    ) -> Tensor:
        """Each ``a[a_index[e]] @ b[b_index[e]]``. `divisor_ptr` divides the rows of `b`."""


class Groups(Protocol):
    """Values are [A, rows, K] and results [A, size, K], without the first axis if A is 1.

    `groups` is an index [A or 1, rows, K or 1], or offsets [size + 1] or [A, size + 1], which may
    leave out rows at both ends. Its values arrive unchecked.
    """

    def total(self, label: Label, x: Tensor, groups: Tensor, size: int, mean: bool) -> Tensor:
        """The sum or the mean. That of integers is rounded down, and that of no rows is 0."""

    def product(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        """That of no rows is 1."""

    def extreme(
        self, label: Label, x: Tensor, groups: Tensor, size: int, is_max: bool, with_arg: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The best value and its first row, or 0 and the number of rows. NaN is better than all."""

    def peak(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        """The largest value, for groups that have rows."""

    def softmax(self, label: Label, x: Tensor, groups: Tensor, size: int) -> Tensor:
        """A row gets 0 if it is in no group, or if its whole group is -inf."""

    def spread(self, label: Label, values: Tensor, groups: Tensor, rows: int, mean: bool) -> Tensor:
        """Each row's group's value, or 0 if it has none. `mean` divides by the group's length."""
