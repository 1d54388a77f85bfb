"""Products over lists of matrices, each pair with sizes of its own."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.reference.matmul import for_mm
from pyg_lib._runtime.autocast import autocast
from pyg_lib._runtime.checks import check_alike, check_dtype, shape_of
from pyg_lib._runtime.dispatch import Primitive, define_composite
from pyg_lib._runtime.dtypes import FLOATS
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.shortcut import Shortcut

_OP = "grouped_matmul"
_MATRIX = ("rows", "columns")
_kind_of = operator.attrgetter("dtype", "device", "layout", "ndim")


def grouped_matmul(
    inputs: list[Tensor], others: list[Tensor], biases: list[Tensor] | None = None
) -> list[Tensor]:
    """Multiplies two lists of matrices at once, each pair with sizes of its own.

        out[i] = inputs[i] @ others[i] + biases[i]

    Args:
        inputs: Matrices [N_i, K_i] of one dtype on one device.
        others: Matrices [K_i, M_i].
        biases: Tensors that broadcast with [N_i, M_i]. If all are [M_i], the kernel adds them.

    Returns:
        The products, [N_i, M_i], each with memory of its own.

    Raises:
        RuntimeError: If the lists differ in length, or a shape, dtype or device does not fit.

    Examples:
        >>> inputs = [torch.ones(1, 2), torch.ones(2, 3)]
        >>> others = [torch.ones(2, 2), torch.ones(3, 1)]
        >>> [out.tolist() for out in grouped_matmul(inputs, others)]
        [[[2.0, 2.0]], [[3.0], [3.0]]]
    """
    if not torch.jit.is_scripting():
        return _grouped_matmul(inputs, others, biases)
    outs: list[Tensor] = torch.ops.pyg.grouped_matmul(inputs, others)
    return outs if biases is None else _add_biases(outs, biases)


def _grouped_matmul(
    inputs: Sequence[Tensor], others: Sequence[Tensor], biases: Sequence[Tensor] | None
) -> list[Tensor]:
    inputs, others = list(inputs), list(others)
    count, biases = len(inputs), None if biases is None else list(biases)
    if count == len(others) > 0 and (biases is None or len(biases) == count):
        return list(_eager(count, *inputs, *others, *(biases or ())))
    return _from_primitives(inputs, others, biases)


def _from_primitives(
    inputs: list[Tensor], others: list[Tensor], biases: Sequence[Tensor] | None
) -> list[Tensor]:
    if not inputs and not others and not biases:
        return []
    if biases is None:
        return list(_matmul(inputs, others, []))
    if _kernel_can_add(biases, others):
        return list(_matmul(inputs, others, list(biases)))
    return _add_biases(list(_matmul(inputs, others, [])), list(biases))


def _kernel_can_add(biases: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    try:
        return [bias.shape for bias in biases] == [(other.shape[1],) for other in others]
    except (AttributeError, IndexError):  # The checks will name the misfit.
        return False


def _add_biases(outs: list[Tensor], biases: list[Tensor]) -> list[Tensor]:
    if len(biases) != len(outs):
        raise RuntimeError(
            f"grouped_matmul: 'biases' must be as long as 'inputs' ({len(outs)}), but it has "
            f"{len(biases)} entries"
        )
    if not torch.jit.is_scripting():
        biases = [_fit_bias(i, biases[i], out) for i, out in enumerate(outs)]
    return [out + biases[i] for i, out in enumerate(outs)]


@torch.jit.unused
def _fit_bias(i: int, bias: Tensor, out: Tensor) -> Tensor:
    name = f"biases[{i}]"
    if not isinstance(bias, Tensor):
        raise TypeError(f"{_OP}: '{name}' must be a tensor, but it is {bias!r}")
    bias = autocast(bias)
    check_alike(_OP, name, bias, "inputs[0]", out)
    if any(
        a != b and 1 not in (a, b) for a, b in zip(bias.shape[::-1], out.shape[::-1], strict=False)
    ):
        raise RuntimeError(
            f"{_OP}: '{name}' must broadcast with its product's shape {list(out.shape)}, but it "
            f"has shape {list(bias.shape)}"
        )
    return bias


class _Matmul(Primitive):
    """`biases` is empty, or holds one row for each pair."""

    def check(self, inputs: list[Tensor], others: list[Tensor], biases: list[Tensor]) -> None:
        if len(others) != len(inputs) or len(biases) not in (0, len(inputs)):
            name, entries = ("others", others) if len(others) != len(inputs) else ("biases", biases)
            raise RuntimeError(
                f"{_OP}: '{name}' must be as long as 'inputs' ({len(inputs)}), but it has "
                f"{len(entries)} entries"
            )
        if not inputs:
            return
        lefts = _shapes("inputs", inputs, _MATRIX, inputs[0])
        rights = _shapes("others", others, _MATRIX, inputs[0])
        check_dtype(_OP, "inputs[0]", inputs[0])
        for i, (left, right) in enumerate(zip(lefts, rights, strict=True)):
            if left[1] != right[0]:
                raise RuntimeError(
                    f"{_OP}: 'others[{i}]' must have one row for each column of 'inputs[{i}]' "
                    f"({left[1]}), but it has shape {list(right)}"
                )
        for i, (width,) in enumerate(_shapes("biases", biases, ("columns",), inputs[0])):
            if width != rights[i][1]:
                raise RuntimeError(
                    f"{_OP}: 'biases[{i}]' must have {rights[i][1]} entries, but it has {width}"
                )

    def run(self, inputs: list[Tensor], others: list[Tensor], biases: list[Tensor]) -> list[Tensor]:
        return (
            kernels_for(inputs[0]).grouped.grouped_matmul(inputs, others, biases) if inputs else []
        )

    def allocate(self, inputs: list[Tensor], others: list[Tensor], _: list[Tensor]) -> list[Tensor]:
        return [x.new_empty(x.shape[0], w.shape[1]) for x, w in zip(inputs, others, strict=True)]

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        inputs, others, biases = arguments
        # The weights stay in any case: their gradient takes their layout.
        return _where(needs[1], inputs), others, [None] * len(biases)

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        needs_inputs, needs_others, needs_biases = needs
        inputs, others, _ = saved
        used = [i for i, grad in enumerate(grads) if grad is not None]

        pairs = [i for i in used if needs_inputs[i]]
        results = _matmul([grads[i] for i in pairs], [others[i].T for i in pairs], [])
        grad_inputs = _scatter(needs_inputs, pairs, results)

        pairs = [i for i in used if needs_others[i] or (needs_biases and needs_biases[i])]
        results = _outer(
            # With no columns on the left, only the sums are computed.
            [inputs[i] if needs_others[i] else grads[i].narrow(1, 0, 0) for i in pairs],
            [grads[i] for i in pairs],
            any(needs_biases),
            # Autograd would copy each gradient whose layout is not its `Linear` weight's.
            all(others[i].stride(0) == 1 for i in pairs),
        )
        grad_others = _scatter(needs_others, pairs, results[: len(pairs)])
        return grad_inputs, grad_others, _scatter(needs_biases, pairs, results[len(pairs) :])

    def jvp(self, arguments: Arguments, tangents: Arguments) -> list[Tensor]:
        (inputs, others, _), (d_inputs, d_others, d_biases) = arguments, tangents
        terms = _matmul(d_inputs, others, d_biases), _matmul(inputs, d_others, [])
        return [first + second for first, second in zip(*terms, strict=True)]


class _Outer(Primitive):
    """Each ``a[i].T @ b[i]``, then each ``b[i].sum(0)`` if asked: the gradients of `_Matmul`."""

    def check(self, a: list[Tensor], b: list[Tensor], *_: bool) -> None:
        if len(a) != len(b):
            raise RuntimeError(f"{_OP}: 'a' has {len(a)} entries, but 'b' has {len(b)}")
        if not a:
            return
        check_dtype(_OP, "a[0]", a[0])
        rows_of_a = [shape[0] for shape in _shapes("a", a, _MATRIX, a[0])]
        rows_of_b = [shape[0] for shape in _shapes("b", b, _MATRIX, a[0])]
        if rows_of_a != rows_of_b:
            raise RuntimeError(f"{_OP}: 'a' has {rows_of_a} rows, but 'b' has {rows_of_b}")

    def run(self, a: list[Tensor], b: list[Tensor], *options: bool) -> list[Tensor]:
        outs = self.allocate(a, b, *options)
        if outs:
            kernels_for(outs[0]).grouped.grouped_outer(a, b, outs[: len(a)], outs[len(a) :])
        return outs

    def allocate(self, a: list[Tensor], b: list[Tensor], *options: bool) -> list[Tensor]:
        with_sums, column_major = options
        shapes = [(left.shape[1], right.shape[1]) for left, right in zip(a, b, strict=True)]
        outs = [
            b[0].new_empty_strided((k, m), (1, k)) if column_major else b[0].new_empty(k, m)
            for k, m in shapes
        ]
        return outs + [b[0].new_empty(m) for _, m in shapes if with_sums]

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        return arguments

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        a, b, *options = saved
        filled = [
            torch.zeros_like(like) if grad is None else grad
            for grad, like in zip(grads, self.allocate(a, b, *options), strict=True)
        ]
        outs, sums = filled[: len(a)], filled[len(a) :]
        return (
            list(_matmul(b, [out.T for out in outs], [])),
            list(_matmul(a, outs, sums)),
            None,
            None,
        )

    def jvp(self, arguments: Arguments, tangents: Arguments) -> list[Tensor]:
        (a, b, with_sums, column_major), (d_a, d_b, _, _) = arguments, tangents
        results = list(_outer(a, d_b, with_sums, column_major))
        for i, term in enumerate(_outer(d_a, b, False, column_major)):
            results[i] = results[i] + term
        return results


class _Eager(Shortcut):
    """Takes the number of pairs, and its lists one after another. Only the kernels check a pair."""

    refusals = (AttributeError, IndexError, RuntimeError, TypeError)

    def compose(self, count: int, *tensors: Tensor) -> list[Tensor]:
        inputs, others, biases = _lists(count, tensors)
        return _from_primitives(inputs, others, biases or None)

    def accepts(self, count: int, *tensors: Tensor) -> bool:
        _, others, biases = _lists(count, tensors)
        return (
            tensors[0] is not None
            and tensors[0].dtype in FLOATS
            and (not biases or _kernel_can_add(biases, others))
        )

    def check(self, count: int, *tensors: Tensor) -> None:
        _matmul.check(*_lists(count, tensors))

    def run(self, needs: Arguments, count: int, *tensors: Tensor) -> tuple[Any, Arguments]:
        inputs, others, biases = _lists(count, tensors)
        outs = kernels_for(inputs[0]).grouped.grouped_matmul(inputs, others, biases)
        return tuple(outs), (*_where(needs[count : 2 * count], inputs), *others)

    def run_backward(
        self, needs: Arguments, count: int, saved: Arguments, *grads: Any
    ) -> Arguments:
        of_inputs, of_others, of_biases = map(set, _lists(count, needs))
        is_mixed = len(of_inputs) > 1 or len(of_others) > 1 or not of_biases <= of_others | {False}
        if is_mixed or len(of_biases) > 1 or type(None) in map(type, grads):
            return self.compose_backward(needs, count, saved, *grads)
        inputs, others = saved[:count] if True in of_others else (), saved[count:]
        lists = kernels_for(grads[0]).grouped.grouped_matmul_backward(
            grads, inputs, others, True in of_inputs, True in of_biases
        )
        nothing: Arguments = (None,) * count
        return [grad for each in lists for grad in each or nothing][: len(needs)]

    def compose_backward(
        self, needs: Arguments, count: int, saved: Arguments, *grads: Any
    ) -> Arguments:
        lists = _matmul.backward(_lists(count, needs), _lists(count, saved), *grads)
        return [grad for each in lists for grad in each]


def _lists(count: int, flat: Arguments) -> tuple[list[Any], list[Any], list[Any]]:
    return list(flat[:count]), list(flat[count : 2 * count]), list(flat[2 * count :])


def _shapes(
    name: str, tensors: list[Tensor], axes: tuple[str, ...], first: Tensor
) -> list[torch.Size]:
    """The shapes of tensors that must be like `first`. Only a misfit costs the full checks."""
    kind = None if first is None else (first.dtype, first.device, torch.strided, len(axes))
    for i, tensor in enumerate(tensors):
        if tensor is None or _kind_of(tensor) != kind:
            shape_of(_OP, f"{name}[{i}]", tensor, axes)
            check_alike(_OP, f"{name}[{i}]", tensor, "inputs[0]", first)
    return [tensor.shape for tensor in tensors]


def _where(needs: Sequence[bool], tensors: list[Tensor]) -> list[Tensor | None]:
    # The registered op saves before it checks the lengths.
    return [tensor if needed else None for needed, tensor in zip(needs, tensors, strict=False)]


def _scatter(
    needs: Sequence[bool], pairs: list[int], grads: Sequence[Tensor]
) -> list[Tensor | None]:
    """One entry for each of `needs`, from the gradients of `pairs`."""
    by_pair = dict(zip(pairs, grads, strict=False))
    return [by_pair.get(i) if needed else None for i, needed in enumerate(needs)]


def _matmul_in_torch(
    inputs: list[Tensor], others: list[Tensor], biases: list[Tensor]
) -> list[Tensor]:
    _matmul.check(inputs, others, biases)
    outs = [for_mm(x) @ for_mm(other) for x, other in zip(inputs, others, strict=True)]
    return [out + bias for out, bias in zip(outs, biases, strict=True)] if biases else outs


def _outer_in_torch(a: list[Tensor], b: list[Tensor], with_sums: bool, _: bool) -> list[Tensor]:
    outs = [for_mm(left.T) @ for_mm(right) for left, right in zip(a, b, strict=True)]
    return outs + [right.sum(0) for right in b if with_sums]


_matmul = _Matmul("_grouped_matmul(Tensor[] inputs, Tensor[] others, Tensor[] biases) -> Tensor[]")
_outer = _Outer(
    "_grouped_outer(Tensor[] a, Tensor[] b, bool with_sums, bool column_major) -> Tensor[]"
)
_eager = _Eager(_OP)
define_composite(
    "grouped_matmul(Tensor[] input, Tensor[] other) -> Tensor[]",
    lambda inputs, others: _matmul.op(inputs, others, []),
)

_matmul.batch_as(_matmul_in_torch)
_outer.batch_as(_outer_in_torch)
