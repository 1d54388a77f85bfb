"""The typed products. Shapes, dtypes and devices arrive checked, except those in lists.

Bad offsets or types raise `IndexError`, or trip a device assertion. Row r of the segments is row
`index[r]` of a matrix that has an int32 index, and else its row r.
"""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.pairs import PairIndex

Tensors = Sequence[Tensor]
Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Matmul(Protocol):
    def segment_matmul(
        self,
        x: Tensor,
        ptr: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        x_index: Tensor | None = None,
        out_index: Tensor | None = None,
    ) -> Tensor:
        """Rows of `x` [N, K] times their type's `weight` [T, K, M], plus `bias` [T, M]: [N, M]."""

    def segment_outer(
        self,
        a: Tensor,
        ptr: Tensor,
        b: Tensor,
        with_sums: bool,
        a_index: Tensor | None = None,
        b_index: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Per type, aᵀb [T, K, M] of `a` [N, K] and `b` [N, M], and the column sums of `b`."""

    def typed_matmul(
        self, x: Tensor, types: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The product, and the `ptr` and `order` that sort the contiguous `types`."""

    def segment_matmul_backward(
        self,
        grad: Tensor,
        x: Tensor | None,
        ptr: Tensor,
        weight: Tensor | None,
        order: Tensor | None,
        with_bias: bool,
    ) -> Gradients:
        """Of `x` if there is a `weight`; of the weight, and maybe the bias, if there is an `x`."""

    def segment_syrk(self, x: Tensor, ptr: Tensor) -> Tensor:
        """Per type, xᵀx [T, K, K]."""

    def batched_syrk(
        self, a: Tensor, c: Tensor | None, alpha: float, beta: float, shift: float
    ) -> Tensor:
        """`alpha` aaᵀ + `beta` c + `shift` I, [T, N, N], from the upper triangles of `c`."""


class Grouped(Protocol):
    """The lists have one length above 0, or are empty if optional. A misfit raises."""

    def grouped_matmul(self, xs: Tensors, weights: Tensors, biases: Tensors) -> list[Tensor]:
        """Each ``x @ weight + bias``."""

    def grouped_outer(self, a: Tensors, b: Tensors, outs: Tensors, sums: Tensors) -> None:
        """Writes each aᵀb, by rows or by columns, and maybe each column sum of `b`."""

    def grouped_matmul_backward(
        self, grads: Tensors, xs: Tensors, weights: Tensors, with_xs: bool, with_biases: bool
    ) -> tuple[Tensors, Tensors, Tensors]:
        """The three lists of gradients. Without `xs`, the last two are empty."""


class Blocks(Protocol):
    """The segment products for each of B blocks. `ptr` is valid and int32."""

    def block_matmul(self, x: Tensor, ptr: Tensor, weight: Tensor) -> Tensor:
        """Rows of `x` [N, B, K] times their type's `weight` [T, B, K, M]: [N, B, M]."""

    def block_outer(self, a: Tensor, ptr: Tensor, b: Tensor) -> Tensor:
        """Per type and block, aᵀb [T, B, K, M] of `a` [N, B, K] and `b` [N, B, M]."""


class Relational(Protocol):
    """`weight` holds matrices or their blocks. `edge_weight` is in the order that the plan was
    given the edges."""

    def relational_matmul(
        self, x: Tensor, weight: Tensor, edge_weight: Tensor | None, index: PairIndex, mean: bool
    ) -> tuple[Tensor, Tensor]:
        """The result, and each pair's sum."""

    def relational_matmul_backward(
        self,
        grad: Tensor,
        x: Tensor | None,
        sums: Tensor | None,
        weight: Tensor | None,
        edge_weight: Tensor | None,
        index: PairIndex,
        mean: bool,
        with_x: bool,
        weight_shape: tuple[int, ...],
    ) -> Gradients:
        """Of `x`; of the weight if there are `sums`; of `edge_weight` if there is an `x`."""

    def diagonal_matmul(
        self, x: Tensor, weight: Tensor, edge_weight: Tensor | None, index: PairIndex, mean: bool
    ) -> Tensor:
        """The result for a `weight` of [R, K, 1, 1]."""

    def diagonal_matmul_backward(
        self,
        grad: Tensor,
        x: Tensor | None,
        weight: Tensor | None,
        edge_weight: Tensor | None,
        index: PairIndex,
        mean: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Of `x` if there is a `weight`, and of the weight if there is an `x`."""
