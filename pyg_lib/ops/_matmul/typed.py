"""The product over rows in any order."""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import (
    MOST_IDS,
    Sizes,
    check_alike,
    check_dtype,
    check_offsets,
    check_range,
    shape_of,
)
from pyg_lib._runtime.dispatch import Primitive, define_composite
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import has_values
from pyg_lib._runtime.upload import upload
from pyg_lib.ops._graph.plan_checks import TYPE_VECTORS, check_values, name_vectors
from pyg_lib.ops._matmul import products
from pyg_lib.ops._sort.ids import checked_ids, prepare_ptr, sort_types
from pyg_lib.ops.plans import TypePlan

_OP = "typed_matmul"
_WEIGHT = ("types", "in", "out")


def typed_matmul(
    x: Tensor, types: Tensor | TypePlan, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Multiplies each row by its type's matrix, without sorting the rows themselves.

        out[i] = x[i] @ weight[types[i]] + bias[types[i]]

    Args:
        x: The rows, in any order, [N, K].
        types: Integers in [0, T), [N], on the CPU or on the device of `x`. Or a plan of them.
        weight: One matrix for each type, [T, K, M].
        bias: One row for each type, [T, M].

    Returns:
        The products, [N, M].

    Raises:
        RuntimeError: If a type is out of range, or a shape, dtype or device does not fit.

    Examples:
        >>> x, weight = torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([[[1.0]], [[10.0]]])
        >>> typed_matmul(x, torch.tensor([1, 0, 1]), weight).tolist()
        [[10.0], [2.0], [30.0]]
    """
    if not torch.jit.is_scripting():
        return _typed_matmul(x, types, weight, bias)
    if isinstance(types, Tensor):
        return torch.ops.pyg.typed_matmul(x, types, weight, bias)
    ptr, order = types._tensors
    return torch.ops.pyg._typed_matmul(x, ptr, weight, bias, order)


def _typed_matmul(
    x: Tensor, types: Tensor | TypePlan, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    if isinstance(types, TypePlan):
        return _planned(None, x, weight, bias, *types._tensors)
    return _sorting(None, x, weight, bias, types)


def _sort_and_multiply(x: Tensor, types: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    shape_of(_OP, "x", x, ("rows", "in"))
    num_types = shape_of(_OP, "weight", weight, _WEIGHT)[0]
    if isinstance(types, Tensor) and types.device != x.device:
        if not types.is_cpu:
            raise RuntimeError(
                f"{_OP}: 'types' must be on the CPU or with 'x' on {x.device}, but it is on "
                f"{types.device}"
            )
        types = checked_ids(_OP, "types", types, num_types)
        types = upload(_OP, "types", types, x.device) if has_values(types) else types.to(x.device)
    ptr, order = sort_types(_OP, types, num_types)
    return _matmul(x, ptr, weight, bias, order)


def _bind_rows(name: str, rows: Tensor, width: str, ptr: Tensor, order: Tensor) -> Sizes:
    sizes = Sizes(_OP)
    sizes.bind(name, rows, ("rows", width))
    check_dtype(_OP, name, rows)
    sizes.bind_index("types", order, "rows", name, rows)
    sizes.bind_index("types", ptr, "types + 1", name, rows)
    return sizes


class _Planned(Primitive):
    """Takes a plan's `ptr` second, and its `order` last."""

    def check_registered(self, *arguments: Any) -> None:
        vectors = name_vectors(_OP, TYPE_VECTORS, [arguments[1], arguments[-1]])
        self.check(*arguments)
        kernels_for(arguments[0]).ids.vet(check_values, _OP, vectors)


class _Matmul(_Planned, products.Matmul):
    def check(
        self, x: Tensor, ptr: Tensor, weight: Tensor, bias: Tensor | None, order: Tensor
    ) -> None:
        sizes = _bind_rows("x", x, "in", ptr, order)
        sizes.bind("weight", weight, _WEIGHT)
        check_alike(_OP, "weight", weight, "x", x)
        if bias is not None:
            sizes.bind("bias", bias, ("types", "out"))
            check_alike(_OP, "bias", bias, "x", x)

    def prepare(
        self, x: Tensor, ptr: Tensor, weight: Tensor, bias: Tensor | None, order: Tensor
    ) -> Arguments:
        return x, prepare_ptr(_OP, ptr, "x", x), weight, bias, order.contiguous()


class _Outer(_Planned, products.Outer):
    def check(self, a: Tensor, ptr: Tensor, b: Tensor, order: Tensor) -> None:
        _bind_rows("x", a, "in", ptr, order).bind("grad", b, ("rows", "out"))
        check_alike(_OP, "grad", b, "x", a)

    def prepare(self, a: Tensor, ptr: Tensor, b: Tensor, order: Tensor) -> Arguments:
        return a, prepare_ptr(_OP, ptr, "x", a), b, order.contiguous()


class _EagerWithPlan(products.EagerMatmul):
    def compose(
        self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, ptr: Tensor, order: Tensor
    ) -> Tensor:
        return _matmul(x, ptr, weight, bias, order)

    def accepts(
        self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, ptr: Tensor, order: Tensor
    ) -> bool:
        return (
            products.operands_fit(x, weight, bias, ptr)
            and ptr.shape == (weight.shape[0] + 1,)
            and (order.shape, order.dtype, order.device) == (x.shape[:1], torch.int32, x.device)
            and order.is_contiguous()
        )

    def check(
        self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, ptr: Tensor, order: Tensor
    ) -> None:
        check_offsets(_OP, "ptr", ptr.cpu(), "x", x.shape[0])

    def run(
        self,
        needs: Arguments,
        _: None,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        ptr: Tensor,
        order: Tensor,
    ) -> tuple[Tensor, Arguments]:
        out = kernels_for(x).matmul.segment_matmul(x, ptr, weight, bias, order, order)
        return out, (x if needs[1] else None, ptr, weight if needs[0] else None, order)


class _EagerWithSort(products.EagerMatmul):
    def compose(
        self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, types: Tensor
    ) -> Tensor:
        return _sort_and_multiply(x, types, weight, bias)

    def accepts(
        self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, types: Tensor
    ) -> bool:
        return (
            products.operands_fit(x, weight, bias, types)
            and types.shape == (rows := x.shape[0],)
            and max(rows, weight.shape[0]) <= MOST_IDS
        )

    def check(self, _: None, x: Tensor, weight: Tensor, bias: Tensor | None, types: Tensor) -> None:
        check_range(_OP, "types", types, weight.shape[0])

    def run(
        self,
        needs: Arguments,
        _: None,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        types: Tensor,
    ) -> tuple[Tensor, Arguments]:
        out, ptr, order = kernels_for(x).matmul.typed_matmul(x, types, weight, bias)
        return out, (x if needs[1] else None, ptr, weight if needs[0] else None, order)


_matmul = _Matmul(
    "_typed_matmul(Tensor x, Tensor ptr, Tensor weight, Tensor? bias, Tensor order) -> Tensor"
)
_OUTER = "(Tensor a, Tensor ptr, Tensor b, Tensor order)"
products.join(
    _matmul,
    _Outer(f"_typed_outer{_OUTER} -> Tensor", with_sums=False),
    _Outer(f"_typed_outer_and_sums{_OUTER} -> (Tensor, Tensor)", with_sums=True),
)
_planned, _sorting = _EagerWithPlan(_OP, _matmul, indices=2), _EagerWithSort(_OP, _matmul)
define_composite(
    "typed_matmul(Tensor x, Tensor types, Tensor weight, Tensor? bias=None) -> Tensor",
    _typed_matmul,
)

for _primitive in _matmul.family:
    _primitive.batch_with(vmap.one_by_one)
