"""The products over rows sorted by type."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import (
    check_alike,
    check_dtype,
    check_offsets,
    count_types,
    shape_of,
)
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._matmul import products
from pyg_lib.ops._sort.ids import prepare_ptr


def segment_matmul(
    inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Multiplies each row by its type's matrix, for rows that are sorted by type.

        out[ptr[t]:ptr[t + 1]] = inputs[ptr[t]:ptr[t + 1]] @ other[t] + bias[t]

    Args:
        inputs: The rows, [N, K].
        ptr: Non-decreasing offsets from 0 to N, [T + 1], int32 or int64, on the CPU or
            on the device of `inputs`.
        other: One matrix for each type, [T, K, M].
        bias: One row for each type, [T, M].

    Returns:
        The products, [N, M].

    Raises:
        RuntimeError: If `ptr` holds no such offsets, or a shape, dtype or device does not fit.

    Examples:
        >>> inputs, other = torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([[[1.0]], [[10.0]]])
        >>> segment_matmul(inputs, torch.tensor([0, 1, 3]), other).tolist()
        [[1.0], [20.0], [30.0]]
    """
    if not torch.jit.is_scripting():
        return _eager(None, inputs, other, bias, ptr)
    return torch.ops.pyg._segment_matmul(inputs, ptr, other, bias)


def segment_outer(a: Tensor, ptr: Tensor, b: Tensor) -> Tensor:
    """Sums the outer products of each type's rows: the weight gradient of `segment_matmul`.

        out[t] = a[ptr[t]:ptr[t + 1]].T @ b[ptr[t]:ptr[t + 1]]

    Args:
        a: Rows sorted by type, [N, K].
        ptr: Offsets as in `segment_matmul`, [T + 1].
        b: As many rows, [N, M].

    Returns:
        The sums, [T, K, M]; zeros for a type with no rows.

    Raises:
        RuntimeError: As for `segment_matmul`.

    Examples:
        >>> a = torch.tensor([[1.0], [2.0], [3.0]])
        >>> segment_outer(a, torch.tensor([0, 1, 3]), torch.ones(3, 2)).tolist()
        [[[1.0, 1.0]], [[5.0, 5.0]]]
    """
    if not torch.jit.is_scripting():
        return _outer(a, ptr, b)
    return torch.ops.pyg.segment_outer(a, ptr, b)


class _Matmul(products.Matmul):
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


class _Outer(products.Outer):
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


class _Eager(products.EagerMatmul):
    def compose(
        self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, ptr: Tensor
    ) -> Tensor:
        return _matmul(x, ptr, weight, bias)

    def accepts(self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, ptr: Tensor) -> bool:
        return products.operands_fit(x, weight, bias, ptr) and ptr.shape == (weight.shape[0] + 1,)

    def check(self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, ptr: Tensor) -> None:
        check_offsets(self.name, "ptr", ptr.cpu(), "inputs", x.shape[0])

    def run(
        self, needs: Arguments, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, ptr: Tensor
    ) -> tuple[Tensor, Arguments]:
        out = kernels_for(x).matmul.segment_matmul(x, ptr, weight, bias)
        return out, (x if needs[1] else None, ptr, weight if needs[0] else None, None)


_matmul = _Matmul(
    "_segment_matmul(Tensor inputs, Tensor ptr, Tensor other, Tensor? bias) -> Tensor"
)
_outer = _Outer("segment_outer(Tensor a, Tensor ptr, Tensor b) -> Tensor", with_sums=False)
_outer_and_sums = _Outer(
    "_segment_outer_and_sums(Tensor a, Tensor ptr, Tensor b) -> (Tensor, Tensor)", with_sums=True
)
products.join(_matmul, _outer, _outer_and_sums)
_eager = _Eager("segment_matmul", _matmul)
define_composite(
    "segment_matmul(Tensor input, Tensor ptr, Tensor other) -> Tensor",
    lambda inputs, ptr, other: _matmul.op(inputs, ptr, other, None),
)

_matmul.batch_with(vmap.matmul)
_outer.batch_with(vmap.outer)
_outer_and_sums.batch_with(vmap.outer)
