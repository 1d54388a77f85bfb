"""Joins a primitive to torch: eager calls, autograd, autocast, tracing and `torch.func`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch._subclasses.fake_tensor import DynamicOutputShapeException
from torch.autograd import forward_ad
from torch.autograd.function import Function, _SingleLevelFunction
from torch.utils import _pytree

from pyg_lib._runtime import observe
from pyg_lib._runtime.autocast import AUTOCAST, AUTOCAST_KEYS, autocast, autocast_all
from pyg_lib._runtime.flatten import Arguments, Layout, Tail, flatten, layout_of, nest
from pyg_lib._runtime.modes import (
    PLAIN_TYPES,
    are_plain,
    is_intercepted,
    sets_only_the_default_device,
)

_library = torch.library.Library("pyg", "FRAGMENT")


class Operator(ABC):
    """An op that kernels implement. Making one registers it as ``torch.ops.pyg.<name>``.

    Calling it on plain tensors skips torch's dispatcher, which costs more than a small kernel. The
    registered op serves all else, and reaches the same methods.
    """

    waits_for_gpu = False
    """If so, `torch.compile` keeps it out of its CUDA graphs."""

    def __init__(self, schema: str) -> None:
        tags = [torch.Tag.pt2_compliant_tag] + [torch.Tag.cudagraph_unsafe] * self.waits_for_gpu
        self.name = _library.define(schema, tags=tags)
        self.op = getattr(torch.ops.pyg, self.name).default
        _library.impl(self.name, self._run_registered, "CompositeExplicitAutograd")
        torch.library.register_fake(self.op, self._run_fake, lib=_library)

    @abstractmethod
    def check(self, *arguments: Any) -> None:
        """Refuses bad shapes, dtypes and devices. Sizes may be symbolic; no value is read."""

    def check_registered(self, *arguments: Any) -> None:
        """`check` for the registered op. Anyone can call that, so add what our callers ensure."""
        self.check(*arguments)

    def prepare(self, *arguments: Any) -> Arguments:
        """Checks index values and moves them to the kernel's device, once for all passes."""
        return arguments

    @abstractmethod
    def run(self, *arguments: Any) -> Any:
        """The result: a tensor, or a tuple or list of them."""

    @abstractmethod
    def allocate(self, *arguments: Any) -> Any:
        """Empty tensors with the result's shapes and strides."""

    def __call__(self, *arguments: Any) -> Any:
        if is_intercepted():
            return self._call_intercepted(arguments)
        if not are_plain([a for a in arguments if isinstance(a, Tensor)]):
            return self.op(*arguments)
        if not torch.is_inference_mode_enabled():
            return observe.call(self.name, self._run_checked, *arguments)
        # Indices made in inference mode could not be saved for a later backward pass.
        with torch.inference_mode(False):
            return observe.call(self.name, self._run_checked, *arguments)

    def batch_with(self, rule: Callable[..., Any]) -> None:
        """Under `vmap`, calls `rule(op, size, dims, *arguments)`, which puts the batch first."""
        torch.library.register_vmap(
            self.op, lambda info, *rest: (rule(self.op, info.batch_size, *rest), 0), lib=_library
        )

    def batch_as(self, function: Callable[..., Any]) -> None:
        """Under `vmap`, calls an equal function of torch's own ops."""
        for key in ("FuncTorchBatched", "Batched"):
            _library.impl(self.op, function, key)

    def _call_intercepted(self, arguments: Arguments) -> Any:
        if sets_only_the_default_device():
            tensors = flatten(arguments, layout_of(arguments))
            if PLAIN_TYPES.issuperset(map(type, tensors)):
                with torch._C.DisableTorchFunction():
                    return self(*arguments)
        return self.op(*arguments)

    def _run_checked(self, *arguments: Any) -> Any:
        self.check(*arguments)
        return self.run(*self.prepare(*arguments))

    def _run_registered(self, *arguments: Any) -> Any:
        self.check_registered(*arguments)
        return observe.log_kernels(self.name, self.run, *self.prepare(*arguments))

    def _run_fake(self, *arguments: Any) -> Any:
        self.check(*arguments)
        return self.allocate(*arguments)


class Primitive(Operator):
    """An operator with derivatives. Written with primitives, they exist to every order."""

    follows_autocast = True
    """Whether autocast casts its arguments, as it does for `torch.mm`."""

    def __init__(self, schema: str) -> None:
        super().__init__(schema)
        name = self.name
        types = [str(argument.type) for argument in self.op._schema.arguments]
        self._leading = len(list(takewhile({"Tensor", "Optional[Tensor]"}.__contains__, types)))
        self._is_flat = self._leading == len(types)
        self._has_tail = not any("Tensor" in rest for rest in types[self._leading :])
        self._returns_list = schema.endswith("[]")
        # The registered op records one level at a time: `torch.func` has unwrapped the others.
        eager_node, level_node = (
            type(name.title().replace("_", ""), (_Node, base), {})
            for base in (Function, _SingleLevelFunction)
        )
        self._record = unchecked_apply(eager_node)
        self._record_level = level_node.apply  # type: ignore[attr-defined]

        _library.impl(name, self._run_autograd, "Autograd", with_keyset=True)
        for key in AUTOCAST_KEYS if self.follows_autocast else ():
            _library.impl(name, self._run_autocast, key)

    @abstractmethod
    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        """The arguments, with None for those that the gradients in `needs` do not depend on."""

    @abstractmethod
    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        """Each argument's gradient. An unused result has None in `grads`, but never all."""

    def run_backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        """`backward` after an eager call with nothing watching, which leaves room for shortcuts."""
        return self.backward(needs, saved, *grads)

    @abstractmethod
    def jvp(self, arguments: Arguments, tangents: Arguments) -> Any:
        """The result's tangent. Every floating-point argument has one."""

    def __call__(self, *arguments: Any) -> Any:
        if is_intercepted():
            return self._call_intercepted(arguments)
        layout = None if self._has_tail else layout_of(arguments)
        if not are_plain(flatten(arguments, layout) if layout else arguments[: self._leading]):
            return self.op(*arguments)

        inputs = autocast_all(arguments) if self.follows_autocast else arguments
        self.check(*inputs)
        inputs = self.prepare(*inputs)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs):
            if self._has_tail and not self._is_flat:
                layout = Tail(inputs[self._leading :])
            return observe.call(
                self.name, self._record, (self, layout, None), *flatten(inputs, layout)
            )
        return observe.call(self.name, self.run, *inputs)

    def _run_autocast(self, *arguments: Any) -> Any:
        inputs = autocast(arguments)
        with torch._C._ExcludeDispatchKeyGuard(AUTOCAST):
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

        layout = layout_of(arguments)
        with enable_single_level_autograd_function():
            result = self._record_level((self, layout, redispatch), *flatten(arguments, layout))
        return list(result) if self._returns_list else result


def unchecked_apply(node: Any) -> Callable[..., Any]:
    """The entry point below `Function.apply`, for plain tensors that nothing intercepts."""
    return super(Function, node).apply


def define_composite(schema: str, function: Callable[..., Any]) -> None:
    """Registers an op that only calls primitives, and so inherits all that they support."""
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for key in ("CompositeImplicitAutograd", "FuncTorchBatched", "Batched"):
        _library.impl(name, function, key)


def register_container(
    kind: type,
    tensors_of: Callable[[Any], list[Tensor]],
    rebuild: Callable[[list[Tensor]], Any],
    varying: tuple[int, ...] = (),
) -> None:
    """Lets `torch.export` and `torch.func` look inside a class, and `torch.load` open it.

    An exported program takes any length for the tensors at the positions in `varying`.
    """

    def leaves(value: Any) -> list[Tensor]:
        tensors = tensors_of(value)
        # Export wipes these marks from its inputs, and then flattens them once more to trace them.
        if not torch.compiler.is_dynamo_compiling() and is_intercepted():
            for position in varying:
                if type(tensors[position]) is Tensor:
                    torch._dynamo.maybe_mark_dynamic(tensors[position], 0)
        return tensors

    _pytree.register_pytree_node(
        kind,
        lambda value: (leaves(value), None),
        lambda tensors, _: rebuild(list(tensors)),
        serialized_type_name=f"{kind.__module__}.{kind.__name__}",
        flatten_with_keys_fn=lambda value: (
            [(_pytree.SequenceKey(i), tensor) for i, tensor in enumerate(leaves(value))],
            None,
        ),
    )
    torch.serialization.add_safe_globals([kind])


def define_opaque(
    schema: str,
    kernel: Callable[..., Any],
    shape: Callable[..., Any] | None = None,
    is_random: bool = False,
) -> None:
    """Registers an op that has no derivatives and may wait for the GPU.

    Without `shape`, `torch.compile` runs it eagerly.
    """
    # Without the second tag, a compiler may merge two calls with the same arguments.
    tags = [torch.Tag.cudagraph_unsafe] + [torch.Tag.nondeterministic_seeded] * is_random
    name = _library.define(schema, tags=tags)

    def untraced(*args: Any) -> Any:
        # Disabling the compiler imports it, which takes seconds: do so only if it can be running.
        return (torch.compiler.disable(kernel) if "torch._dynamo" in sys.modules else kernel)(*args)

    def unknown_shape(*args: Any) -> Any:
        raise DynamicOutputShapeException(getattr(torch.ops.pyg, name).default)

    # This key also serves a call without a device: the dispatcher sees no tensor in a dictionary.
    _library.impl(name, untraced, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pyg::{name}", shape or unknown_shape, lib=_library)


class _Node:
    """A primitive in the autograd graph. It has no `setup_context`, which is far dearer."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Primitive, Layout, Any], *flat: Any) -> Any:
        primitive, layout, redispatch = call
        arguments, needs = nest(flat, layout), nest(ctx.needs_input_grad[1:], layout)
        ctx.record = primitive, layout, needs, redispatch is None
        ctx.save_for_backward(*flatten(primitive.save(needs, *arguments), layout))
        ctx.set_materialize_grads(False)
        if redispatch:
            ctx.save_for_forward(*flat)
        result = (redispatch or primitive.run)(*arguments)
        return tuple(result) if primitive._returns_list else result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        primitive, layout, needs, was_plain = ctx.record
        if grads[0] is None and all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        saved = ctx.saved_tensors
        is_plain = (
            was_plain
            and not (torch.is_grad_enabled() or is_intercepted())
            and are_plain(grads + saved)  # A hook may have changed what was saved.
        )
        backward = primitive.run_backward if is_plain else primitive.backward
        return None, *flatten(backward(needs, nest(saved, layout), *grads), layout)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        primitive, layout, *_ = ctx.record
        primals = [t if t is None else forward_ad.unpack_dual(t).primal for t in ctx.saved_tensors]
        filled = [
            torch.zeros_like(primal) if tangent is None and primal is not None else tangent
            for primal, tangent in zip(primals, tangents[1:], strict=True)
        ]
        with forward_ad._set_fwd_grad_enabled(True):  # For a `jvp` around this one.
            result = primitive.jvp(nest(primals, layout), nest(filled, layout))
        return tuple(result) if primitive._returns_list else result

    _compiled_autograd_key = staticmethod(Function._compiled_autograd_key)
