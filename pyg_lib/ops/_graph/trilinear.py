"""Ops that come in threes.

A sum of products a · b · c over some index structure is linear in each of its three operands. Its
derivative by one of them is an op of the other two, and the derivatives of that op are the other
two ops. So three kernels give every order of derivative, with no formula to write.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import Sizes, check_alike, check_floating, check_wide, split_axis
from pyg_lib._runtime.dispatch import Primitive
from pyg_lib._runtime.dtypes import wide_dtype
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._graph.plan_checks import AXES, check_bounds, name_vectors

_Both = Callable[..., tuple[Tensor, Tensor]]
"""A kernel's two gradients in one pass: from its operands, its own gradient and the structure."""


class Operand(NamedTuple):
    name: str
    axes: tuple[str, ...]
    is_optional: bool = False
    """None then stands for ones."""
    is_wide: bool = False
    """Whether it has the dtype of sums, and not that of the other two."""


class Form:
    """Three operands, the vectors of a plan that join them, and boolean options."""

    def __init__(
        self,
        op: str,
        operands: Sequence[Operand],
        vectors: tuple[str, ...],
        *options: str,
        follows_autocast: bool = True,
    ) -> None:
        self.follows_autocast = follows_autocast
        self.op, self.operands, self.options = op, operands, options
        self.indices = {name: AXES[name][0] for name in vectors}
        self.partials: dict[int, Primitive] = {}
        axes = enumerate(map(split_axis, self.indices.values()))
        self._axes = {counted: (i, extra) for i, (counted, extra) in axes}

    def lengths(self, structure: Arguments) -> dict[str, int]:
        """The sizes of the axes that a valid structure fixes."""
        return {axis: structure[i].shape[0] - extra for axis, (i, extra) in self._axes.items()}

    def define(
        self, position: int, kernel: Callable[..., Tensor], both: _Both | None = None
    ) -> Primitive:
        """Registers, under its own name, the kernel that computes one operand from the others."""
        self.partials[position] = _Partial(self, position, kernel, both)
        return self.partials[position]


class _Partial(Primitive):
    def __init__(
        self, form: Form, position: int, kernel: Callable[..., Tensor], both: _Both | None
    ) -> None:
        self.form, self.position, self.kernel, self.both = form, position, kernel, both
        self.follows_autocast = form.follows_autocast
        self.others = [other for other in range(3) if other != position]
        self.operands = [form.operands[other] for other in self.others]
        parameters = [f"Tensor{'?' * o.is_optional} {o.name}" for o in self.operands]
        parameters += [f"Tensor {name}" for name in form.indices]
        parameters += [f"bool {name}" for name in form.options]
        super().__init__(f"{kernel.__name__}({', '.join(parameters)}) -> Tensor")
        self.batch_with(vmap.one_by_one)

    def check(self, *arguments: Any) -> None:
        self._bind(arguments)

    def check_registered(self, *arguments: Any) -> None:
        names = tuple(self.form.indices)
        vectors = name_vectors(self.form.op, names, list(arguments[2 : 2 + len(names)]))
        self.check(*arguments)
        kernels_for(arguments[1]).ids.vet(check_bounds, self.form.op, vectors)

    def prepare(self, *arguments: Any) -> Arguments:
        end = 2 + len(self.form.indices)
        return *arguments[:2], *(index.contiguous() for index in arguments[2:end]), *arguments[end:]

    def run(self, *arguments: Any) -> Tensor:
        return self.kernel(*arguments)

    def allocate(self, *arguments: Any) -> Tensor:
        sizes = self._bind(arguments)
        result, like = self.form.operands[self.position], arguments[1]
        dtype = wide_dtype(like.dtype) if result.is_wide else like.dtype
        return like.new_empty([sizes[axis] for axis in result.axes], dtype=dtype)

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        first, second, *structure = arguments
        return first if needs[1] else None, second if needs[0] else None, *structure

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        return self._gradients(_Partial.__call__, needs, saved, *grads)

    def run_backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        # Assigning to `.data` can change a saved operand unnoticed; autograd vouches for the rest.
        sizes = Sizes(self.form.op)
        sizes.update(self.form.lengths(saved[2:]))
        sizes.update(zip(self.form.operands[self.position].axes, grads[0].shape, strict=True))
        is_wide = self.form.operands[self.position].is_wide
        rows = next(each for each in saved[:2] if each is not None) if is_wide else grads[0]
        if is_wide:
            check_floating(self.form.op, "x", rows)
            check_wide(self.form.op, "grad", grads[0], "x", rows)
        self._bind_operands(sizes, saved, "grad", rows)
        if self.both is not None and needs[0] and needs[1]:
            return *self.both(*saved[:2], *grads, *saved[2:]), *[None] * len(saved[2:])
        return self._gradients(_Partial.run, needs, saved, *grads)

    def _gradients(
        self, call: Callable[..., Tensor], needs: Arguments, saved: Arguments, grad: Tensor
    ) -> Arguments:
        operands, structure = list(saved[:2]), saved[2:]
        operands.insert(self.position, grad)
        results = [
            call(self.form.partials[i], *operands[:i], *operands[i + 1 :], *structure)
            if needed
            else None
            for i, needed in zip(self.others, needs, strict=False)
        ]
        return results + [None] * len(structure)

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        first, second, *structure = arguments
        tangent = self(first, tangents[1], *structure)
        return tangent if first is None else tangent + self(tangents[0], second, *structure)

    def _bind(self, arguments: Arguments) -> Sizes:
        """Only the first operand can be optional or wide. The second sets the dtype and device."""
        op, like, like_name = self.form.op, arguments[1], self.operands[1].name
        sizes = Sizes(op)
        for axis, index in zip(self.form.indices.values(), arguments[2:], strict=False):
            sizes.bind_index("plan", index, axis, like_name, like)
        check_floating(op, like_name, like)
        self._bind_operands(sizes, arguments, like_name, like)
        return sizes

    def _bind_operands(
        self, sizes: Sizes, arguments: Arguments, like_name: str, like: Tensor
    ) -> None:
        for operand, tensor in zip(self.operands, arguments, strict=False):
            if tensor is not None:
                sizes.bind(operand.name, tensor, operand.axes)
                check = check_wide if operand.is_wide else check_alike
                check(self.form.op, operand.name, tensor, like_name, like)
