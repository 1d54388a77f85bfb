"""The two products over rows sorted by type. Each one's derivatives are written with both."""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._arguments import Arguments
from pyg_lib._config import config
from pyg_lib._dispatch import Primitive, define_composite
from pyg_lib.cuda import matmul as cuda
from pyg_lib.ops import _segment_vmap
from pyg_lib.ops._checks import check_alike, check_dtype, count_types, prepare_ptr, shape_of
from pyg_lib.ops._kernels import kernels_for


def segment_matmul(
    inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Multiplies each row by its type's matrix.

    ``out[ptr[t]:ptr[t + 1]] = inputs[ptr[t]:ptr[t + 1]] @ other[t] + bias[t]``

    Args:
        inputs: The rows, sorted by type, [N, K].
        ptr: Offsets that rise from 0 to N and may repeat, [T + 1], int32 or int64, on the CPU or
            on the device of `inputs`.
        other: One matrix for each type, [T, K, M].
        bias: One row for each type, [T, M].

    Returns:
        The products, [N, M].
    """
    if not torch.jit.is_scripting():
        return _matmul(inputs, ptr, other, bias)
    return torch.ops.pyg._segment_matmul(inputs, ptr, other, bias)


def segment_outer(a: Tensor, ptr: Tensor, b: Tensor) -> Tensor:
    """Sums the outer products of each type's rows: the weight gradient of `segment_matmul`.

    ``out[t] = a[ptr[t]:ptr[t + 1]].T @ b[ptr[t]:ptr[t + 1]]``

    Args:
        a: Rows sorted by type, [N, K].
        ptr: Offsets as in `segment_matmul`, [T + 1].
        b: As many rows, [N, M].

    Returns:
        The sums, [T, K, M]; zeros for a type with no rows.
    """
    if not torch.jit.is_scripting():
        return _outer(a, ptr, b)
    return torch.ops.pyg.segment_outer(a, ptr, b)


class _Matmul(Primitive):
    def check(self, inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None) -> None:
        op = "segment_matmul"
        _, width = shape_of(op, "inputs", inputs, ("rows", "in"))
        types, in_width, out_width = shape_of(op, "other", other, ("types", "in", "out"))
        check_dtype(op, "inputs", inputs)
        check_alike(op, "other", other, "inputs", inputs)
        if in_width != width:
            raise RuntimeError(
                f"{op}: the matrices in 'other' must have one row for each column of 'inputs' "
                f"({width}), but 'other' has shape {list(other.shape)}"
            )
        if count_types(op, ptr, "inputs", inputs) != types:
            raise RuntimeError(
                f"{op}: 'ptr' must have one entry more than 'other' has matrices ({types}), but "
                f"it has {ptr.shape[0]}"
            )
        if bias is not None:
            if shape_of(op, "bias", bias, ("types", "out")) != (types, out_width):
                raise RuntimeError(
                    f"{op}: 'bias' must have shape {[types, out_width]} to match 'other', but it "
                    f"has shape {list(bias.shape)}"
                )
            check_alike(op, "bias", bias, "inputs", inputs)

    def prepare(self, inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None) -> Arguments:
        return inputs, prepare_ptr("segment_matmul", ptr, "inputs", inputs), other, bias

    def run(self, inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None) -> Tensor:
        return kernels_for(inputs).segment_matmul(inputs, ptr, other, bias)

    def allocate(self, inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None) -> Tensor:
        return inputs.new_empty(inputs.shape[0], other.shape[2])

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        inputs, ptr, other, _ = arguments
        return inputs if needs[2] else None, ptr, other if needs[0] else None, None

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        needs_inputs, _, needs_other, needs_bias = needs
        (inputs, ptr, other, _), (grad,) = saved, grads
        grad_inputs = _matmul(grad, ptr, other.mT, None) if needs_inputs else None
        grad_other = grad_bias = None
        if needs_bias:  # With no columns on the left, only the sums are computed.
            left = inputs if needs_other else grad.narrow(1, 0, 0)
            grad_other, grad_bias = _outer_and_sums(left, ptr, grad)
        elif needs_other:
            grad_other = _outer(inputs, ptr, grad)
        return grad_inputs, None, grad_other if needs_other else None, grad_bias

    def run_backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        # On a GPU a small backward pass is mostly Python, so the usual one is a single call.
        (inputs, ptr, other, _), (grad,) = saved, grads
        if not needs[2] or config.debug or kernels_for(grad) is not cuda:
            return self.backward(needs, saved, grad)
        grad_inputs, *rest = cuda.segment_matmul_backward(inputs, ptr, other, grad, needs[3])
        return grad_inputs, None, *rest

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        (inputs, ptr, other, _), (d_inputs, _, d_other, d_bias) = arguments, tangents
        return _matmul(d_inputs, ptr, other, d_bias) + _matmul(inputs, ptr, d_other, None)


class _Outer(Primitive):
    """With `with_sums` it also returns each type's sum of `b`: the gradient of a bias."""

    def __init__(self, schema: str, with_sums: bool) -> None:
        super().__init__(schema)
        self.with_sums = with_sums

    def check(self, a: Tensor, ptr: Tensor, b: Tensor) -> None:
        op = "segment_outer"
        rows, _ = shape_of(op, "a", a, ("rows", "K"))
        if shape_of(op, "b", b, ("rows", "M"))[0] != rows:
            raise RuntimeError(
                f"{op}: 'b' must have as many rows as 'a' ({rows}), but it has {b.shape[0]}"
            )
        check_dtype(op, "a", a)
        check_alike(op, "b", b, "a", a)
        count_types(op, ptr, "a", a)

    def prepare(self, a: Tensor, ptr: Tensor, b: Tensor) -> Arguments:
        return a, prepare_ptr("segment_outer", ptr, "a", a), b

    def run(self, a: Tensor, ptr: Tensor, b: Tensor) -> Any:
        out, sums = kernels_for(a).segment_outer(a, ptr, b, self.with_sums)
        return (out, sums) if self.with_sums else out

    def allocate(self, a: Tensor, ptr: Tensor, b: Tensor) -> Any:
        types, width = ptr.shape[0] - 1, b.shape[1]
        out = a.new_empty((types, a.shape[1], width))
        return (out, b.new_empty((types, width))) if self.with_sums else out

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        a, ptr, b = arguments
        return a if needs[2] else None, ptr, b if needs[0] else None

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        needs_a, _, needs_b = needs
        a, ptr, b = saved
        grad, grad_sums = grads if self.with_sums else (*grads, None)
        grad_a = _matmul(b, ptr, grad.mT, None) if needs_a and grad is not None else None
        if not needs_b:
            return grad_a, None, None
        if grad is None:  # A product over no columns leaves the bias alone.
            a, grad = a.narrow(1, 0, 0), grads[1].unsqueeze(1).narrow(1, 0, 0)
        return grad_a, None, _matmul(a, ptr, grad, grad_sums)

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Any:
        (a, ptr, b), (d_a, _, d_b) = arguments, tangents
        d_out, d_sums = _outer_and_sums(a, ptr, d_b)
        d_out = d_out + _outer(d_a, ptr, b)
        return (d_out, d_sums) if self.with_sums else d_out


_matmul = _Matmul(
    "_segment_matmul(Tensor inputs, Tensor ptr, Tensor other, Tensor? bias) -> Tensor"
)
_outer = _Outer("segment_outer(Tensor a, Tensor ptr, Tensor b) -> Tensor", with_sums=False)
_outer_and_sums = _Outer(
    "_segment_outer_and_sums(Tensor a, Tensor ptr, Tensor b) -> (Tensor, Tensor)", with_sums=True
)
define_composite(
    "segment_matmul(Tensor input, Tensor ptr, Tensor other) -> Tensor",
    lambda inputs, ptr, other: _matmul.op(inputs, ptr, other, None),
)

_matmul.batch_with(_segment_vmap.matmul)
_outer.batch_with(_segment_vmap.outer)
_outer_and_sums.batch_with(_segment_vmap.outer)
