"""The reductions over groups as registered ops, with their derivatives.

All take the same arguments: values and `groups` as the `Groups` kernels take them, the numbers of
rows and of groups, one option, and the names of the calling op and of its index.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.reference.scan import cofactor_tangents
from pyg_lib._kernels.reference.scatter import slot_of_each_row
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import check_count, check_floating, check_ids, check_numbers
from pyg_lib._runtime.dispatch import Operator, Primitive
from pyg_lib._runtime.dtypes import widened
from pyg_lib._runtime.flatten import Arguments

_PARAMETERS = "Tensor x, Tensor groups, SymInt rows, SymInt size, bool option, str op, str name"
_NO_GRADIENTS = (None,) * 6


class _OverGroups(Operator):
    """Takes rows to groups, unless a subclass says otherwise."""

    takes_rows, gives_rows = True, False
    takes_integers = True

    def __init__(self, name: str, results: str = "Tensor") -> None:
        super().__init__(f"{name}({_PARAMETERS}) -> {results}")
        self.batch_with(vmap.one_by_one)

    def check(self, x: Tensor, groups: Tensor, rows: int, size: int, *rest: Any) -> None:
        length = groups.shape[-1] - 1 if groups.dim() < 3 else groups.shape[1]
        if (
            x.dim() not in (2, 3)
            or x.shape[-2] != (rows if self.takes_rows else size)
            or length != (size if groups.dim() < 3 else rows)
            or groups.device != x.device
        ):
            raise _misfit(rest[1], x, groups)

    def check_registered(self, x: Tensor, groups: Tensor, rows: int, size: int, *rest: Any) -> None:
        _, op, name = rest
        check_numbers(op, "src", x)
        if not self.takes_integers:
            check_floating(op, "src", x)
        check_count(op, "rows", rows)
        check_count(op, "size", size)
        shape = check_ids(op, name, groups)
        if len(shape) not in (1, 2, 3):
            raise _misfit(op, x, groups)
        self.check(x, groups, rows, size, *rest)
        if (len(shape) > 1 and shape[0] not in (1, x.shape[:-2].numel())) or (
            len(shape) > 2 and shape[2] not in (1, x.shape[-1])
        ):
            raise _misfit(op, x, groups)

    def allocate(self, x: Tensor, groups: Tensor, rows: int, size: int, *_: Any) -> Any:
        return x.new_empty(*x.shape[:-2], rows if self.gives_rows else size, x.shape[-1])


class _Differentiable(_OverGroups, Primitive):
    follows_autocast = False
    is_linear = False

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        return (None, *arguments[1:]) if self.is_linear else arguments


class _Linear(_Differentiable):
    """The option divides by the groups' lengths."""

    is_linear = True
    transpose: Callable[..., Tensor]

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        return self.transpose(*grads, *saved[1:]), *_NO_GRADIENTS

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        return self(tangents[0], *arguments[1:])


class _Total(_Linear):
    def run(
        self, x: Tensor, groups: Tensor, rows: int, size: int, mean: bool, op: str, name: str
    ) -> Tensor:
        return kernels_for(x).groups.total((op, name), x, groups, size, mean)


class _Spread(_Linear):
    takes_rows, gives_rows = False, True

    def run(
        self, x: Tensor, groups: Tensor, rows: int, size: int, mean: bool, op: str, name: str
    ) -> Tensor:
        return kernels_for(x).groups.spread((op, name), x, groups, rows, mean)


class _Product(_Differentiable):
    def run(
        self, x: Tensor, groups: Tensor, rows: int, size: int, _: bool, op: str, name: str
    ) -> Tensor:
        return kernels_for(x).groups.product((op, name), x, groups, size)

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        return spread(grads[0], *saved[1:]) * cofactors(*saved), *_NO_GRADIENTS

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        return total(tangents[0] * cofactors(*arguments), *arguments[1:])


class _Cofactors(_Differentiable):
    """For each row, the product of the others in its group."""

    gives_rows, takes_integers = True, False

    def run(self, x: Tensor, *grouping: Any) -> Tensor:
        def of_my_group(reduce: Primitive, values: Tensor) -> Tensor:
            return spread.run(reduce.run(values, *grouping), *grouping)

        is_zero = x == 0
        factors = widened(x.detach()).masked_fill(is_zero, 1)
        other_zeros = of_my_group(total, is_zero.to(factors.dtype)) - is_zero.to(factors.dtype)
        out = (of_my_group(product, factors) / factors).masked_fill_(other_zeros != 0, 0)
        return out.to(x.dtype).contiguous()

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        return self.jvp(saved, grads), *_NO_GRADIENTS  # It is a Hessian, and so symmetric.

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        x, groups, rows, size, *_ = arguments
        slots = slot_of_each_row(torch.atleast_2d(groups), rows, size)
        wide, tangent = (widened(t if t.dim() == 3 else t.unsqueeze(0)) for t in (x, tangents[0]))
        return cofactor_tangents(wide, tangent, slots).reshape_as(x).to(x.dtype)


class _Softmax(_Differentiable):
    gives_rows, takes_integers = True, False

    def run(
        self, x: Tensor, groups: Tensor, rows: int, size: int, _: bool, op: str, name: str
    ) -> Tensor:
        return kernels_for(x).groups.softmax((op, name), x, groups, size)

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        return self.jvp(saved, grads), *_NO_GRADIENTS  # The Jacobian is symmetric.

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        return softmax_backward(self(*arguments), tangents[0], *arguments[1:])


class _Extreme(_OverGroups):
    """The option asks for the largest. Derivatives come from picking the rows that it names."""

    def __init__(self, name: str, with_arg: bool) -> None:
        super().__init__(name, "(Tensor, Tensor)" if with_arg else "Tensor")
        self.with_arg = with_arg

    def run(
        self, x: Tensor, groups: Tensor, rows: int, size: int, is_max: bool, op: str, name: str
    ) -> Any:
        result = kernels_for(x).groups.extreme((op, name), x, groups, size, is_max, self.with_arg)
        return result if self.with_arg else result[0]

    def allocate(self, *arguments: Any) -> Any:
        values = super().allocate(*arguments)
        return (values, torch.empty_like(values, dtype=torch.int64)) if self.with_arg else values


class _Peak(_OverGroups):
    takes_integers = False

    def run(
        self, x: Tensor, groups: Tensor, rows: int, size: int, _: bool, op: str, name: str
    ) -> Tensor:
        return kernels_for(x).groups.peak((op, name), x, groups, size)


def softmax_backward(out: Tensor, grad: Tensor, *grouping: Any) -> Tensor:
    weighted = widened(out) * grad
    totals = spread(total(weighted, *grouping), *grouping)
    return torch.addcmul(weighted, out, totals, value=-1).to(out.dtype)


def _misfit(op: str, x: Tensor, groups: Tensor) -> RuntimeError:
    return RuntimeError(
        f"{op}: values of shape {list(x.shape)} on {x.device} do not fit groups of shape "
        f"{list(groups.shape)} on {groups.device}"
    )


total, spread = _Total("_group_total"), _Spread("_group_spread")
total.transpose, spread.transpose = spread, total
product, softmax = _Product("_group_product"), _Softmax("_group_softmax")
cofactors = _Cofactors("_group_cofactors")
extreme = _Extreme("_group_extreme", with_arg=True)
extreme_value = _Extreme("_group_extreme_value", with_arg=False)
peak = _Peak("_group_peak")
