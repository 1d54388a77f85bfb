"""What is watching a call: a tracer, a transform, a mode, autocast or a profiler."""

import functools
import operator
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad, profiler
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from pyg_lib._runtime.config import config


def key_set(*names: str) -> DispatchKeySet:
    return functools.reduce(operator.or_, (DispatchKeySet(getattr(DispatchKey, n)) for n in names))


# Any other key on a tensor means that its memory alone does not tell its value.
_UNUSUAL = ~key_set(
    "CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA"
).raw_repr()
TENSOR_TYPES = Tensor, torch.nn.Parameter
PLAIN_TYPES = {*TENSOR_TYPES, type(None)}
_HAS_MPS = torch.backends.mps.is_built()


def are_plain(tensors: Iterable[Any]) -> bool:
    """Whether each is None, or of no subclass and `is_readable`.

    Asking for dispatch keys costs as much as a tiny kernel. So only a tensor with no memory, as
    all wrappers are, or one that is negated or nested is asked.
    """
    try:
        for tensor in tensors:
            if tensor is None:
                continue
            if type(tensor) not in PLAIN_TYPES:
                return False
            is_hollow = tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize
            if (is_hollow or tensor.is_neg() or tensor.is_nested) and not is_readable(tensor):
                return False
    except RuntimeError:  # It has not even a storage.
        return False
    return True


def is_intercepted() -> bool:
    """Whether a tracer, a transform or a mode must see each op."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def is_unobserved() -> bool:
    """Not `is_intercepted`, and with no autocast, profiler or `debug`. Spelt out, for its speed."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
        or (_HAS_MPS and torch.is_autocast_enabled("mps"))
        or profiler._is_profiler_enabled
        or config.debug
    )


def sets_only_the_default_device() -> bool:
    """Whether all modes are `with torch.device(...)`, which means nothing to an op."""
    return (
        not torch.compiler.is_compiling()
        and torch._C._is_torch_function_mode_enabled()
        and all(type(mode) is DeviceContext for mode in _get_current_function_mode_stack())
    )


def without_default_device() -> AbstractContextManager[Any]:
    """Only for code that names the device of every tensor that it makes."""
    return torch._C.DisableTorchFunction() if sets_only_the_default_device() else nullcontext()


def is_readable(tensor: Tensor) -> bool:
    """Whether a kernel can read the tensor's values from its memory, whatever its class."""
    return not torch._C._dispatch_keys(tensor).raw_repr() & _UNUSUAL


def has_values(tensor: Tensor) -> bool:
    """Whether its values can be read here, with no tracer or transform watching."""
    return not is_intercepted() and is_readable(tensor)


def frees_its_graph() -> bool:
    """Whether the running backward pass is a node's last. The node itself lives as long as the
    loss, so it must then drop what it holds beside its saved tensors."""
    return not (
        torch.compiler.is_compiling() or torch._C._autograd._get_current_graph_task_keep_graph()
    )


def backward_pass() -> int:
    """The number of the running one, or -1."""
    return torch._C._current_graph_task_id()


def is_in_backward() -> bool:
    return backward_pass() != -1


def packs_saved_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def may_be_recomputed() -> bool:
    """Whether this runs under hooks for saved tensors, or in a `Function`, as checkpoints do."""
    is_in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return is_in_function or packs_saved_tensors()


def is_capturing(tensor: Tensor) -> bool:
    """Whether work on it goes into a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def is_jit_tracing() -> bool:
    """Whether `torch.jit.trace` is recording. Sizes are then tensors."""
    return not torch.compiler.is_compiling() and torch._C._is_tracing()


def may_need_derivatives(tensor: Tensor) -> bool:
    if not tensor.is_floating_point():
        return False
    return (tensor.requires_grad and torch.is_grad_enabled()) or is_intercepted()


def is_exporting() -> bool:
    """In torch 2.11 the public function is true under `torch.compile` too."""
    return torch.compiler._is_exporting_flag


def allows_tf32() -> bool:
    """Whether `torch.mm` may use TF32. Torch's old switches write to this new one as well."""
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"
