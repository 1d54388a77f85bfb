"""The two products over typed rows. Each one's derivatives are written with both.

They come in two families. One takes rows that are sorted by type. The other has a last argument,
`order`, which lists the rows by type.
"""

from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dispatch import Primitive
from pyg_lib._runtime.dtypes import FLOATS, ID_DTYPES
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.shortcut import Shortcut


class Matmul(Primitive):
    """Takes `x`, `ptr`, `weight` and `bias`."""

    family: "Family"

    def run(
        self, x: Tensor, ptr: Tensor, weight: Tensor, bias: Tensor | None, *order: Tensor
    ) -> Tensor:
        return kernels_for(x).matmul.segment_matmul(x, ptr, weight, bias, *order, *order)

    def allocate(self, x: Tensor, ptr: Tensor, weight: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape[0], weight.shape[2])

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        x, ptr, weight, _, *order = arguments
        return x if needs[2] else None, ptr, weight if needs[0] else None, None, *order

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        needs_x, _, needs_weight, needs_bias = needs[:4]
        (x, ptr, weight, _, *order), (grad,) = saved, grads
        grad_x = self(grad, ptr, weight.mT, None, *order) if needs_x else None
        grad_weight = grad_bias = None
        if needs_bias:  # With no columns on the left, only the sums are computed.
            left = x if needs_weight else grad.narrow(1, 0, 0)
            grad_weight, grad_bias = self.family.outer_and_sums(left, ptr, grad, *order)
        elif needs_weight:
            grad_weight = self.family.outer(x, ptr, grad, *order)
        return grad_x, None, grad_weight if needs_weight else None, grad_bias, *_none_for(order)

    def run_backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        if needs[3] and not needs[2]:
            return self.backward(needs, saved, *grads)
        (x, ptr, weight, _, *order), (grad,) = saved, grads
        grad_x, *rest = kernels_for(grad).matmul.segment_matmul_backward(
            grad, x, ptr, weight, order[0] if order else None, needs[3]
        )
        return grad_x, None, *rest, *_none_for(order)

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        (x, ptr, weight, _, *order), (d_x, _, d_weight, d_bias) = arguments, tangents[:4]
        return self(d_x, ptr, weight, d_bias, *order) + self(x, ptr, d_weight, None, *order)


class Outer(Primitive):
    """Takes `a`, `ptr` and `b`. `with_sums` adds each type's sum of `b`: the gradient of a bias."""

    family: "Family"

    def __init__(self, schema: str, with_sums: bool) -> None:
        super().__init__(schema)
        self.with_sums = with_sums

    def run(self, a: Tensor, ptr: Tensor, b: Tensor, *order: Tensor) -> Any:
        out, sums = kernels_for(a).matmul.segment_outer(a, ptr, b, self.with_sums, *order, *order)
        return (out, sums) if self.with_sums else out

    def allocate(self, a: Tensor, ptr: Tensor, b: Tensor, *_: Tensor) -> Any:
        types, width = ptr.shape[0] - 1, b.shape[1]
        out = a.new_empty((types, a.shape[1], width))
        return (out, b.new_empty((types, width))) if self.with_sums else out

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        a, ptr, b, *order = arguments
        return a if needs[2] else None, ptr, b if needs[0] else None, *order

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        needs_a, _, needs_b = needs[:3]
        a, ptr, b, *order = saved
        grad, grad_sums = grads if self.with_sums else (*grads, None)
        matmul = self.family.matmul
        grad_a = matmul(b, ptr, grad.mT, None, *order) if needs_a and grad is not None else None
        if needs_b and grad is None:  # A product over no columns leaves the bias alone.
            a, grad = a.narrow(1, 0, 0), grads[1].unsqueeze(1).narrow(1, 0, 0)
        grad_b = matmul(a, ptr, grad, grad_sums, *order) if needs_b else None
        return grad_a, None, grad_b, *_none_for(order)

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Any:
        (a, ptr, b, *order), (d_a, _, d_b) = arguments, tangents[:3]
        d_out, d_sums = self.family.outer_and_sums(a, ptr, d_b, *order)
        d_out = d_out + self.family.outer(d_a, ptr, b, *order)
        return (d_out, d_sums) if self.with_sums else d_out


class Family(NamedTuple):
    matmul: Matmul
    outer: Outer
    outer_and_sums: Outer


def join(matmul: Matmul, outer: Outer, outer_and_sums: Outer) -> None:
    matmul.family = outer.family = outer_and_sums.family = Family(matmul, outer, outer_and_sums)


def operands_fit(x: Tensor, weight: Tensor, bias: Tensor | None, index: Tensor) -> bool:
    """Whether they are floats that fit each other, beside a contiguous vector of int32 or int64."""
    if x is None or weight is None or index is None:
        return False
    rows, matrices, dtype, device = x.shape, weight.shape, x.dtype, x.device
    return (
        len(rows) == 2
        and len(matrices) == 3
        and rows[1] == matrices[1]
        and dtype in FLOATS
        and weight.dtype is dtype
        and weight.device == device == index.device
        and index.dtype in ID_DTYPES
        and index.is_contiguous()
        and (
            bias is None
            or (bias.shape == matrices[::2] and bias.dtype is dtype and bias.device == device)
        )
    )


class EagerMatmul(Shortcut):
    """Takes `x`, `weight`, `bias` and its index. Saves `x`, `ptr`, `weight` and `order`."""

    def __init__(self, name: str, primitive: Matmul, indices: int = 1) -> None:
        super().__init__(name)
        self.primitive, self._of_indices = primitive, (None,) * indices

    def run_backward(
        self, needs: Arguments, structure: None, saved: Arguments, *grads: Any
    ) -> Arguments:
        if needs[2] and not needs[1]:
            return self.compose_backward(needs, structure, saved, *grads)
        (grad,), (x, ptr, weight, order) = grads, saved
        kernel = kernels_for(grad).matmul.segment_matmul_backward
        return *kernel(grad, x, ptr, weight, order, needs[2]), *self._of_indices

    def compose_backward(
        self, needs: Arguments, structure: None, saved: Arguments, *grads: Any
    ) -> Arguments:
        x, ptr, weight, order = saved
        rest = () if order is None else (order,)
        grad_x, _, grad_weight, grad_bias, *_ = self.primitive.backward(
            (needs[0], False, *needs[1:3]), (x, ptr, weight, None, *rest), *grads
        )
        return grad_x, grad_weight, grad_bias, *self._of_indices


def _none_for(indices: Arguments) -> list[None]:
    return [None] * len(indices)
