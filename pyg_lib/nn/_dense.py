"""The `Linear` layers inside a convolution."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor

from pyg_lib._runtime.autocast import autocast_dtype
from pyg_lib._runtime.modes import (
    PLAIN_TYPES,
    TENSOR_TYPES,
    allows_tf32,
    is_intercepted,
    packs_saved_tensors,
)
from pyg_lib.nn._observers import (
    has_global_hooks,
    has_gradient_hooks,
    has_hooks,
    is_on_instance,
    own_hooks,
)
from pyg_lib.ops import segment_matmul

LINEARS = torch_geometric.nn.Linear, torch.nn.Linear
_FORWARDS = {kind: kind.forward for kind in LINEARS}

# From this many multiply-adds on, our kernels repay their dearer call. On a CPU they only tie.
_LEAST_WORK = {"cuda": 1 << 30}


def parameters_of(linear: Any, x: Tensor | None) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias, if a call is one product and no more, hooks for all modules aside.

    A lazy layer has a hook, and a parametrized or quantised one has another class or weight.
    `x` is as wide as the call's input, or None if the layer is never lazy.
    """
    if x is not None and packs_saved_tensors():
        size_lazy(linear, x)
    found = weight_and_bias(linear, _FORWARDS)
    return None if found is None or found[0] is None else found


def weight_and_bias(layer: Any, forwards: Mapping[type, Any]) -> tuple[Any, Any] | None:
    """If the layer still has the `forwards` of its class, and nobody watches it or them."""
    if forwards.get(type(layer)) is not type(layer).forward:
        return None
    own = layer.__dict__
    if "forward" in own or any(own_hooks(own)):
        return None
    # A replica, for one, holds them as plain attributes.
    if not own["_parameters"].keys() >= {"weight", "bias"}:
        return None
    weight, bias = own["_parameters"]["weight"], own["_parameters"]["bias"]
    if not PLAIN_TYPES.issuperset((type(weight), type(bias))):
        return None
    return None if has_gradient_hooks(weight) or has_gradient_hooks(bias) else (weight, bias)


def size_lazy(linear: Any, x: Tensor | Mapping[str, Tensor]) -> None:
    """Sizes a lazy layer before its call, or a checkpoint would recompute it by other steps."""
    kind, pyg = type(linear), torch_geometric.nn
    is_pygs = kind is pyg.Linear or issubclass(kind, pyg.HeteroDictLinear)
    is_lazy = "_hook" in linear.__dict__ if is_pygs else kind is torch.nn.LazyLinear
    if is_lazy and len(linear._forward_pre_hooks) == 1:
        (initialize,) = linear._forward_pre_hooks.values()
        initialize(linear, (x,))


def apply(linear: torch.nn.Module, x: Tensor) -> Tensor:
    """``linear(x)`` for a matrix. In exact float32, a GPU has our 3xTF32 for a large one."""
    if not is_intercepted() and x.dtype == torch.float32 and (found := parameters_of(linear, x)):
        (weight, bias), (rows, width) = found, x.shape
        if (
            rows * weight.numel() >= _LEAST_WORK.get(x.device.type, math.inf)
            and (weight.shape[1], weight.dtype, weight.device) == (width, x.dtype, x.device)
            and autocast_dtype(x) == x.dtype
            and not (x.is_cuda and allows_tf32())
            and not has_global_hooks()
        ):
            ptr = torch.arange(0, 2 * rows, rows, device=x.device)
            return segment_matmul(x, ptr, weight.T[None], None if bias is None else bias[None])
    return linear(x)


def weight_of(linear: Any) -> Tensor | None:
    """If a call is the product with it, without a bias. `torch.compile` can follow this."""
    if _FORWARDS.get(type(linear)) is not type(linear).forward:
        return None
    if has_hooks(linear) or is_on_instance(linear, "forward") or linear.bias is not None:
        return None
    weight = linear.weight
    return weight if type(weight) in TENSOR_TYPES or torch.compiler.is_compiling() else None
