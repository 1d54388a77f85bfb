"""Follows torch's autocast, in ops that its dispatcher never sees."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.dtypes import wide_dtype
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import key_set

AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastMPS", "AutocastXPU")
_AUTOCAST_DEVICES = tuple(key.removeprefix("Autocast").lower() for key in AUTOCAST_KEYS)
AUTOCAST = key_set(*AUTOCAST_KEYS)


def autocast_all(arguments: Arguments) -> Arguments:
    # Torch's "any" leaves out MPS.
    is_on = torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps")
    return autocast(arguments) if is_on else arguments


def without_autocast() -> AbstractContextManager[Any]:
    is_on = torch._C._is_any_autocast_enabled()
    return torch._C._ExcludeDispatchKeyGuard(AUTOCAST) if is_on else nullcontext()


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """What `torch.mm` would cast a floating-point tensor on a CPU or a GPU to."""
    if torch._C._is_any_autocast_enabled() and tensor.dtype != torch.float64:
        device = tensor.device.type
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    return tensor.dtype


def autocast_sum_dtype(dtype: torch.dtype, like: Tensor) -> torch.dtype:
    """What a sum, a softmax or a norm of floats gives. Autocast widens them on a GPU alone."""
    return wide_dtype(dtype) if like.is_cuda and torch.is_autocast_enabled("cuda") else dtype


def autocast(value: Any) -> Any:
    """Casts as `torch.mm` does under autocast."""
    if isinstance(value, list | tuple):
        return [autocast(item) for item in value]
    if isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64:
        device = value.device.type
        if device in _AUTOCAST_DEVICES and torch.is_autocast_enabled(device):
            return value.to(torch.get_autocast_dtype(device))
    return value
