"""The symmetric products. Their results equal their transposes in every bit."""

import numbers

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.reference.matmul import mirrored
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import (
    check_alike,
    check_dtype,
    check_floating,
    count_types,
    shape_of,
)
from pyg_lib._runtime.dispatch import Primitive
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._matmul.segment import segment_matmul, segment_outer
from pyg_lib.ops._sort.ids import prepare_ptr


def segment_syrk(x: Tensor, ptr: Tensor) -> Tensor:
    """The Gram matrix of each type's rows.

        out[t] = x[ptr[t]:ptr[t + 1]].T @ x[ptr[t]:ptr[t + 1]]

    Args:
        x: Rows sorted by type, [N, K].
        ptr: Offsets as in `segment_matmul`, [T + 1].

    Returns:
        The symmetric matrices, [T, K, K]; zeros for a type with no rows.

    Raises:
        RuntimeError: As for `segment_matmul`.

    Examples:
        >>> x = torch.tensor([[1.0, 2.0], [1.0, 0.0], [0.0, 3.0]])
        >>> segment_syrk(x, torch.tensor([0, 1, 3])).tolist()
        [[[1.0, 2.0], [2.0, 4.0]], [[1.0, 0.0], [0.0, 9.0]]]
    """
    if not torch.jit.is_scripting():
        return _segment(x, ptr)
    return torch.ops.pyg.segment_syrk(x, ptr)


def batched_syrk(
    a: Tensor, c: Tensor | None = None, alpha: float = 1.0, beta: float = 1.0, shift: float = 0.0
) -> Tensor:
    """The Gram matrices of a stack, scaled and with addends, and rounded once.

        out = alpha * a @ a.mT + beta * c + shift * identity

    Args:
        a: The matrices, [T, N, K]. They may be transposed at no cost.
        c: Symmetric matrices, [T, N, N]. Only their upper triangles count.
        alpha: The factor of the products.
        beta: The factor of `c`. With 0, not even a NaN in `c` counts.
        shift: What is added to the diagonals.

    Returns:
        The symmetric matrices, [T, N, N].

    Raises:
        RuntimeError: If `a` is not floating-point, or a shape, dtype or device does not fit.

    Examples:
        >>> batched_syrk(torch.tensor([[[1.0], [2.0]]]), alpha=10, shift=1).tolist()
        [[[11.0, 20.0], [20.0, 41.0]]]
    """
    if not torch.jit.is_scripting():
        factors = _as_float("alpha", alpha), _as_float("beta", beta), _as_float("shift", shift)
        return _batched(a, c, *factors)
    return torch.ops.pyg._batched_syrk(a, c, alpha, beta, shift)


class _Segment(Primitive):
    def check(self, x: Tensor, ptr: Tensor) -> None:
        shape_of(self.name, "x", x, ("rows", "K"))
        check_dtype(self.name, "x", x)
        count_types(self.name, ptr, "x", x)

    def prepare(self, x: Tensor, ptr: Tensor) -> Arguments:
        return x, prepare_ptr(self.name, ptr, "x", x)

    def run(self, x: Tensor, ptr: Tensor) -> Tensor:
        return kernels_for(x).matmul.segment_syrk(x, ptr)

    def allocate(self, x: Tensor, ptr: Tensor) -> Tensor:
        return x.new_empty(ptr.shape[0] - 1, x.shape[1], x.shape[1])

    def save(self, needs: Arguments, *arguments: Tensor) -> Arguments:
        return arguments

    def backward(self, needs: Arguments, saved: Arguments, *grads: Tensor) -> Arguments:
        (x, ptr), (grad,) = saved, grads
        return segment_matmul(x, ptr, grad + grad.mT), None

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        x, ptr = arguments
        half = segment_outer(tangents[0], ptr, x)
        return half + half.mT


class _Batched(Primitive):
    def check(self, a: Tensor, c: Tensor | None, *factors: float) -> None:
        op = "batched_syrk"
        count, side, _ = shape_of(op, "a", a, ("T", "N", "K"))
        check_floating(op, "a", a)
        if c is None:
            return
        if shape_of(op, "c", c) != (count, side, side):
            raise RuntimeError(
                f"{op}: 'c' must have shape {[count, side, side]} to match 'a', but it has shape "
                f"{list(c.shape)}"
            )
        check_alike(op, "c", c, "a", a)

    def run(self, a: Tensor, c: Tensor | None, alpha: float, beta: float, shift: float) -> Tensor:
        return kernels_for(a).matmul.batched_syrk(a, c if beta else None, alpha, beta, shift)

    def allocate(self, a: Tensor, *_: object) -> Tensor:
        return a.new_empty(a.shape[0], a.shape[1], a.shape[1])

    def save(self, needs: Arguments, *arguments: object) -> Arguments:
        a, _, *factors = arguments
        return a if needs[0] else None, None, *factors

    def backward(self, needs: Arguments, saved: Arguments, *grads: Tensor) -> Arguments:
        (a, _, alpha, beta, _), (grad,) = saved, grads
        grad_a = alpha * (grad + grad.mT) @ a if needs[0] else None
        grad_c = beta * (grad.triu() + grad.mT.triu(1)) if needs[1] else None
        return grad_a, grad_c, None, None, None

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        (a, c, alpha, beta, _), (d_a, d_c) = arguments, tangents[:2]
        half = alpha * d_a @ a.mT
        return half + half.mT if c is None else half + half.mT + beta * mirrored(d_c)


def _as_float(name: str, factor: float) -> float:
    if not isinstance(factor, (float, numbers.Real, torch.SymFloat)):
        raise TypeError(f"batched_syrk: '{name}' must be a real number, but it is {factor!r}")
    return float(factor)


_segment = _Segment("segment_syrk(Tensor x, Tensor ptr) -> Tensor")
_batched = _Batched(
    "_batched_syrk(Tensor a, Tensor? c, float alpha, float beta, float shift) -> Tensor"
)
_segment.batch_with(vmap.outer)
_batched.batch_with(vmap.stacked)
