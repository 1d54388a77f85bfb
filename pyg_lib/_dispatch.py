"""Joins a primitive to torch: eager calls, autograd, autocast, tracing and `torch.func`.

All of the private torch API that the ops need is in this file.
"""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

Arguments = Sequence[Any]  # Tensors, lists of tensors, None and plain values.
Layout = list[int | None] | None  # For each argument its length if it is a list; None for no lists.

_library = torch.library.Library("pyg", "FRAGMENT")


def _key_set(*names: str) -> DispatchKeySet:
    return functools.reduce(operator.or_, (DispatchKeySet(getattr(DispatchKey, n)) for n in names))


_AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastMPS", "AutocastXPU")
_AUTOCAST = _key_set(*_AUTOCAST_KEYS)
# Any other key on a tensor means that its memory alone does not tell its value.
_UNUSUAL = ~_key_set(
    "CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA"
).raw_repr()


class Primitive(ABC):
    """An op that kernels implement. Making one registers it as ``torch.ops.pyg.<name>``.

    Calling it on plain tensors skips torch's dispatcher, which costs more than a small kernel. The
    registered op serves all else, and reaches the same methods. A subclass writes its derivatives
    with primitives, which gives it those of every order.
    """

    def __init__(self, schema: str) -> None:
        name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        self.op = getattr(torch.ops.pyg, name).default
        self._takes_lists = "Tensor[]" in schema
        node = type(name.title().replace("_", ""), (_Node,), {"primitive": self})
        # `Function.apply` would hand `torch.func` a node that its dispatcher has already unwrapped.
        self._record = super(torch.autograd.Function, node).apply  # type: ignore[misc]

        _library.impl(name, self._run_checked, "CompositeExplicitAutograd")
        _library.impl(name, self._run_autograd, "Autograd", with_keyset=True)
        for key in _AUTOCAST_KEYS:
            _library.impl(name, self._run_autocast, key)
        torch.library.register_fake(self.op, self._run_fake, lib=_library)

    @abstractmethod
    def check(self, *arguments: Any) -> None:
        """Refuses bad shapes, dtypes and devices. Sizes may be symbolic; no value is read."""

    def prepare(self, *arguments: Any) -> Arguments:
        """Checks index values and moves them to the kernel's device, once for all passes."""
        return arguments

    @abstractmethod
    def run(self, *arguments: Any) -> Any:
        """The result: a tensor, or a tuple or list of them."""

    @abstractmethod
    def allocate(self, *arguments: Any) -> Any:
        """Empty tensors with the result's shapes and strides."""

    @abstractmethod
    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        """The arguments, with None for those that the gradients in `needs` do not depend on."""

    @abstractmethod
    def backward(self, needs: Arguments, saved: Arguments, *grads: Tensor | None) -> Arguments:
        """Each argument's gradient. An unused result has None in `grads`, but never all."""

    @abstractmethod
    def jvp(self, arguments: Arguments, tangents: Arguments) -> Any:
        """The result's tangent. Every floating-point argument has one."""

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling() or _is_intercepted():
            return self.op(*arguments)
        needs_grad = False
        for value in self._flatten(arguments)[0]:
            kind = type(value)
            if kind is Tensor or kind is torch.nn.Parameter:
                if torch._C._dispatch_keys(value).raw_repr() & _UNUSUAL:
                    return self.op(*arguments)
                needs_grad = needs_grad or value.requires_grad
            elif value is not None and kind is not bool:
                return self.op(*arguments)

        inputs = autocast(arguments) if torch._C._is_any_autocast_enabled() else arguments
        self.check(*inputs)
        inputs = self.prepare(*inputs)
        if needs_grad and torch.is_grad_enabled():
            flat, layout = self._flatten(inputs)
            return self._record(self.run, layout, *flat)
        return self.run(*inputs)

    def batch_with(self, rule: Callable[..., Any]) -> None:
        """Under `vmap`, calls `rule(op, size, dims, *arguments)`, which puts the batch first."""
        torch.library.register_vmap(
            self.op, lambda info, *rest: (rule(self.op, info.batch_size, *rest), 0), lib=_library
        )

    def batch_as(self, function: Callable[..., Any]) -> None:
        """Under `vmap`, calls an equal function of torch's own ops."""
        for key in ("FuncTorchBatched", "Batched"):
            _library.impl(self.op, function, key)

    def _flatten(self, arguments: Arguments) -> tuple[Arguments, Layout]:
        if not self._takes_lists:
            return arguments, None
        flat: list[Any] = []
        for argument in arguments:
            flat += argument if isinstance(argument, list) else [argument]
        return flat, [len(a) if isinstance(a, list) else None for a in arguments]

    def _run_checked(self, *arguments: Any) -> Any:
        self.check(*arguments)
        return self.run(*self.prepare(*arguments))

    def _run_fake(self, *arguments: Any) -> Any:
        self.check(*arguments)
        return self.allocate(*arguments)

    def _run_autocast(self, *arguments: Any) -> Any:
        inputs = autocast(arguments)
        with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            return self.op(*inputs)

    def _run_autograd(self, keys: DispatchKeySet, *arguments: Any) -> Any:
        # `torch.library.register_autograd` has no forward mode, and gives zeros under `jvp`.
        backward_mode, forward_mode = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

        def redispatch(*inputs: Any) -> Any:
            # A node turns both modes off, but an enclosing `torch.func` transform needs them.
            with (
                torch.set_grad_enabled(backward_mode),
                forward_ad._set_fwd_grad_enabled(forward_mode),
                torch._C._AutoDispatchBelowAutograd(),
            ):
                return self.op.redispatch(keys & torch._C._after_autograd_keyset, *inputs)

        flat, layout = self._flatten(arguments)
        with enable_single_level_autograd_function():
            result = self._record(redispatch, layout, *flat)
        return list(result) if self._takes_lists else result


def define_composite(schema: str, function: Callable[..., Any]) -> None:
    """Registers an op that only calls primitives, and so inherits all that they support."""
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for key in ("CompositeImplicitAutograd", "FuncTorchBatched", "Batched"):
        _library.impl(name, function, key)


def allows_tf32() -> bool:
    """Whether `torch.mm` may use TF32. Torch's old switches write to this new one as well."""
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


class _Node(torch.autograd.Function):
    """A primitive in the autograd graph. It has no `setup_context`, which is far dearer."""

    primitive: Primitive

    @classmethod
    def forward(cls, ctx: Any, run: Callable[..., Any], layout: Layout, *flat: Any) -> Any:
        arguments = _nest(flat, layout)
        needs = _nest(ctx.needs_input_grad[2:], layout)
        saved = cls.primitive._flatten(cls.primitive.save(needs, *arguments))[0]
        ctx.layout, ctx.needs = layout, needs
        ctx.plain = {i: value for i, value in enumerate(flat) if type(value) is bool}
        ctx.save_for_backward(*_without(saved, ctx.plain))
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*_without(flat, ctx.plain))
        ctx.set_materialize_grads(False)
        result = run(*arguments)
        return tuple(result) if isinstance(result, list) else result

    @classmethod
    def backward(cls, ctx: Any, *grads: Tensor | None) -> Any:
        if all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        saved = _nest(_restore(ctx.saved_tensors, ctx.plain), ctx.layout)
        return (
            None,
            None,
            *cls.primitive._flatten(cls.primitive.backward(ctx.needs, saved, *grads))[0],
        )

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Tensor | None) -> Any:
        primals = [t if t is None else forward_ad.unpack_dual(t).primal for t in ctx.saved_tensors]
        filled = [
            torch.zeros_like(primal) if tangent is None and primal is not None else tangent
            for primal, tangent in zip(primals, tangents[2:], strict=True)
        ]
        with forward_ad._set_fwd_grad_enabled(True):  # For a `jvp` around this one.
            result = cls.primitive.jvp(
                _nest(_restore(primals, ctx.plain), ctx.layout), _nest(filled, ctx.layout)
            )
        return tuple(result) if isinstance(result, list) else result


def _is_intercepted() -> bool:
    """Whether a tracer, a transform or a mode must see each op."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def autocast(value: Any) -> Any:
    """Casts as `torch.mm` does under autocast."""
    if isinstance(value, list | tuple):
        return [autocast(item) for item in value]
    if isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64:
        device = value.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            return value.to(torch.get_autocast_dtype(device))
    return value


def _nest(flat: Arguments, layout: Layout) -> Arguments:
    if layout is None:
        return flat
    nested, start = [], 0
    for length in layout:
        nested.append(flat[start] if length is None else list(flat[start : start + length]))
        start += 1 if length is None else length
    return nested


def _without(flat: Arguments, plain: dict[int, Any]) -> Arguments:
    return _restore(flat, dict.fromkeys(plain))


def _restore(flat: Arguments, plain: dict[int, Any]) -> Arguments:
    values = list(flat)
    for index, value in plain.items():
        values[index] = value
    return values
