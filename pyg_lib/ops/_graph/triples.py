"""The derivatives of one form: the sum over edges of ``weights[e] * sum(a[i] * b[j] * c[k])``.

It is linear in each operand. Its derivative by the weights is `dots`, that by a matrix is `sums`,
and theirs are the same two again. An absent operand counts as 1. The edges' numbers have the dtype
of sums, and their ids are valid int32 vectors in any order: a sum first sorts those of its result.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import (
    Sizes,
    check_alike,
    check_count,
    check_floating,
    check_range,
    check_wide,
    shape_of,
)
from pyg_lib._runtime.dispatch import Primitive
from pyg_lib._runtime.dtypes import wide_dtype
from pyg_lib._runtime.flatten import Arguments


class _Partial(Primitive):
    """Takes three operands, and then three vectors of ids."""

    follows_autocast = False

    def __init__(self, schema: str) -> None:
        super().__init__(schema)
        self.batch_with(vmap.one_by_one)

    def prepare(self, *arguments: Any) -> Arguments:
        ids = (each if each is None else each.contiguous() for each in arguments[3:6])
        return *arguments[:3], *ids, *arguments[6:]

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        return arguments

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        first, *others = (
            self(*arguments[:i], tangents[i], *arguments[i + 1 :])
            for i in range(3)
            if arguments[i] is not None
        )
        return sum(others, first)

    def _bind(self, matrices: Arguments, ids: Arguments) -> Sizes:
        op, sizes = self.name, Sizes(self.name)
        check_floating(op, "a", matrices[0])
        for name, matrix, picked in zip("abc", matrices, ids, strict=False):
            if (matrix is None) != (picked is None):
                raise ValueError(f"{op}: '{name}' and '{name}_ids' must be given together")
            if matrix is not None:
                sizes.bind(name, matrix, (f"rows of {name}", "width"))
                check_alike(op, name, matrix, "a", matrices[0])
                _bind_ids(sizes, f"{name}_ids", picked, matrices[0])
        return sizes

    def _vet(self, matrices: Arguments, ids: Arguments) -> None:
        for name, matrix, picked in zip("abc", matrices, ids, strict=False):
            if matrix is not None:
                kernels_for(picked).ids.vet(
                    check_range, self.name, f"{name}_ids", picked, len(matrix)
                )


class _Dots(_Partial):
    def check(self, *arguments: Any) -> None:
        self._bind(arguments[:3], arguments[3:])

    def check_registered(self, *arguments: Any) -> None:
        self.check(*arguments)
        self._vet(arguments[:3], arguments[3:])

    def run(self, *arguments: Any) -> Tensor:
        a, b, c, a_ids, b_ids, c_ids = arguments
        return kernels_for(a).triples.dots(a, a_ids, b, b_ids, c, c_ids)

    def allocate(self, *arguments: Any) -> Tensor:
        return arguments[0].new_empty(arguments[3].shape, dtype=wide_dtype(arguments[0].dtype))

    def backward(self, needs: Arguments, saved: Arguments, *grads: Tensor) -> Arguments:
        return self.gradients(sums, needs, saved, *grads)

    def gradients(
        self, add: Callable[..., Tensor], needs: Arguments, saved: Arguments, grad: Tensor
    ) -> Arguments:
        a, b, c, a_ids, b_ids, c_ids = saved
        return (
            add(grad, b, c, b_ids, c_ids, a_ids, a.shape[0]) if needs[0] else None,
            add(grad, a, c, a_ids, c_ids, b_ids, b.shape[0]) if needs[1] else None,
            add(grad, a, b, a_ids, b_ids, c_ids, c.shape[0]) if needs[2] else None,
            *[None] * 3,
        )


class _Sums(_Partial):
    def check(self, *arguments: Any) -> None:
        weights, a, *_, ids, count = arguments
        sizes = self._bind(arguments[1:3], arguments[3:5])
        _bind_ids(sizes, "ids", ids, a)
        check_count(self.name, "count", count)
        if weights is not None:
            sizes.bind("weights", weights, ("edges",))
            check_wide(self.name, "weights", weights, "a", a)

    def check_registered(self, *arguments: Any) -> None:
        *_, ids, count = arguments
        self.check(*arguments)
        check_count(self.name, "count", count, is_final=True)
        self._vet(arguments[1:3], arguments[3:5])
        kernels_for(ids).ids.vet(check_range, self.name, "ids", ids, count)

    def run(self, *arguments: Any) -> Tensor:
        weights, a, b, a_ids, b_ids, ids, count = arguments
        return kernels_for(a).triples.sums(weights, a, a_ids, b, b_ids, ids, count)

    def allocate(self, *arguments: Any) -> Tensor:
        _, a, *_, count = arguments
        return a.new_empty(count, a.shape[1])

    def backward(self, needs: Arguments, saved: Arguments, *grads: Tensor) -> Arguments:
        (weights, a, b, a_ids, b_ids, ids, _), (grad,) = saved, grads
        return (
            dots(a, grad, b, a_ids, ids, b_ids) if needs[0] else None,
            sums(weights, grad, b, ids, b_ids, a_ids, a.shape[0]) if needs[1] else None,
            sums(weights, a, grad, a_ids, ids, b_ids, b.shape[0]) if needs[2] else None,
            *[None] * 4,
        )


def _bind_ids(sizes: Sizes, name: str, ids: Tensor, a: Tensor) -> None:
    shape_of(sizes.op, name, ids)
    sizes.bind_index(name, ids, "edges", "a", a)


dots = _Dots(
    "_triple_dots(Tensor a, Tensor b, Tensor? c, Tensor a_ids, Tensor b_ids, Tensor? c_ids) "
    "-> Tensor"
)
sums = _Sums(
    "_triple_sums(Tensor? weights, Tensor a, Tensor? b, Tensor a_ids, Tensor? b_ids, Tensor ids, "
    "SymInt count) -> Tensor"
)
