"""Tells whether anyone would miss the calls that a fused kernel replaces."""

import operator
from types import MethodType

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from torch.utils.module_tracker import ModuleTracker

from pyg_lib._runtime.modes import is_exporting, is_jit_tracing

HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
own_hooks = operator.itemgetter(*HOOKS)
"""From a module's `__dict__`, which is several times as fast to read as its attributes."""


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether a call of `module` runs a hook: its own, or one for all modules."""
    return any(getattr(module, hooks) for hooks in HOOKS) or has_global_hooks()


def has_gradient_hooks(tensor: Tensor | None) -> bool:
    """A node that several layers share would call them with None, for a layer that is unused."""
    return tensor is not None and bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def has_global_hooks() -> bool:
    # `FlopCounterMode` tracks modules only to name them, and should count what really runs.
    return any(
        not isinstance(getattr(hook, "__self__", None), ModuleTracker)
        for hooks in (
            modules._global_forward_pre_hooks,
            modules._global_forward_hooks,
            modules._global_backward_pre_hooks,
            modules._global_backward_hooks,
        )
        for hook in hooks.values()
    )


def overrides(module: torch.nn.Module, stock: type, *methods: str) -> bool:
    """Whether the instance, a subclass or a patch of `stock` replaces one of PyG's methods."""
    for name in methods:
        method = getattr(type(module), name)
        if (
            is_on_instance(module, name)
            or method is not getattr(stock, name)
            or not getattr(method, "__module__", "").startswith(("torch_geometric.", "pyg_lib."))
            or hasattr(method, "__wrapped__")
        ):
            return True
    return False


def is_on_instance(module: torch.nn.Module, method: str) -> bool:
    # Only the look-up makes `torch.compile` guard on it, and not reuse another instance's graph.
    return not isinstance(getattr(module, method), MethodType) or method in module.__dict__


def is_exporting_to_onnx() -> bool:
    """ONNX knows none of our ops, so a layer then keeps to torch's."""
    return (is_jit_tracing() or is_exporting()) and _is_in_onnx_export()


@torch.compiler.assume_constant_result
def _is_in_onnx_export() -> bool:
    """The exporter falls back to a strict export, which would trace torch's function as False."""
    return torch.onnx.is_in_onnx_export()
