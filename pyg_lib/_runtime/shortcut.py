"""The thin path of an op: one autograd node, and the fewest kernel calls in each direction.

A small call costs what its Python costs. So the usual eager call leaves the primitives aside.
They still define the op, and take over wherever a call is watched, unusual or wrong.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pyg_lib._runtime import observe
from pyg_lib._runtime.autocast import autocast_all
from pyg_lib._runtime.config import config
from pyg_lib._runtime.dispatch import unchecked_apply
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import (
    PLAIN_TYPES,
    are_plain,
    frees_its_graph,
    is_intercepted,
    is_unobserved,
    sets_only_the_default_device,
)


class Shortcut(ABC):
    """Called with tensors, any of which may be None, and one `structure` that autograd ignores."""

    refusals: tuple[type[Exception], ...] = (IndexError,)
    """What a kernel raises for arguments that `check` would refuse in words."""

    def __init__(self, name: str) -> None:
        self.name = name
        node = type(name.title().replace("_", ""), (Function,), _passes_of(self))
        self._record = unchecked_apply(node)

    @abstractmethod
    def compose(self, structure: Any, *tensors: Any) -> Any:
        """The op from primitives, with all their checks."""

    @abstractmethod
    def accepts(self, structure: Any, *tensors: Any) -> bool:
        """Whether `run` can take these. It has no words: `compose` finds what is wrong."""

    @abstractmethod
    def check(self, structure: Any, *tensors: Any) -> None:
        """Checks on the host what only the kernels would."""

    @abstractmethod
    def run(self, needs: Arguments, structure: Any, *tensors: Any) -> tuple[Any, Arguments]:
        """The result, and the tensors to save for the gradients in `needs`."""

    @abstractmethod
    def run_backward(
        self, needs: Arguments, structure: Any, saved: Arguments, *grads: Any
    ) -> Arguments:
        """Each tensor's gradient, when nothing watches. An unused result has None in `grads`."""

    @abstractmethod
    def compose_backward(
        self, needs: Arguments, structure: Any, saved: Arguments, *grads: Any
    ) -> Arguments:
        """The same from primitives, which have derivatives of their own."""

    def __call__(self, structure: Any, *tensors: Tensor | None) -> Any:
        if not (is_unobserved() and are_plain(tensors) and self.accepts(structure, *tensors)):
            return self._call_with_care(structure, tensors)
        return self._launch(structure, tensors)

    def _launch(self, structure: Any, tensors: Arguments) -> Any:
        try:
            if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
                return self._record(structure, *tensors)
            return self.run((False,) * len(tensors), structure, *tensors)[0]
        except self.refusals as error:
            refusal = error
        self.check(structure, *tensors)
        raise refusal

    def _call_with_care(self, structure: Any, tensors: Arguments) -> Any:
        """Autocast, `debug`, a profiler and a default device all keep to the same kernels."""
        if is_intercepted():
            if sets_only_the_default_device() and PLAIN_TYPES.issuperset(map(type, tensors)):
                with torch._C.DisableTorchFunction():
                    return self(structure, *tensors)
            return self.compose(structure, *tensors)
        if not are_plain(tensors):
            return self.compose(structure, *tensors)
        operands = autocast_all(tensors)
        if not self.accepts(structure, *operands):
            return self.compose(structure, *operands)
        if config.debug:
            self.check(structure, *operands)
        return observe.call(self.name, self._launch, structure, operands)


def _passes_of(op: Shortcut) -> dict[str, Any]:
    """The methods of its autograd node. Compiled autograd takes only plain functions."""

    def forward(ctx: Any, structure: Any, *tensors: Tensor | None) -> Any:
        result, saved = op.run(ctx.needs_input_grad[1:], structure, *tensors)
        ctx.structure = structure
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return result

    def backward(ctx: Any, *grads: Tensor | None) -> Arguments:
        needs, saved, structure = ctx.needs_input_grad[1:], ctx.saved_tensors, ctx.structure
        if structure is not None and frees_its_graph():
            ctx.structure = None
        if grads[0] is None and all(grad is None for grad in grads):
            return (None,) * (len(needs) + 1)
        is_quiet = is_unobserved()
        if (
            torch.is_grad_enabled()
            or (not is_quiet and is_intercepted())
            or not are_plain(grads + saved)  # A hook may have changed what was saved.
        ):
            return None, *op.compose_backward(needs, structure, saved, *grads)
        if is_quiet:
            return None, *op.run_backward(needs, structure, saved, *grads)
        name = f"{op.name}_backward"
        return None, *observe.call(name, op.run_backward, needs, structure, saved, *grads)

    return {"forward": staticmethod(forward), "backward": staticmethod(backward)}
