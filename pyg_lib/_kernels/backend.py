"""Chooses between the native kernels and the reference, for every op."""

import functools
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels import cpu, cuda, loader, reference
from pyg_lib._kernels.protocols import Kernels
from pyg_lib._runtime.config import config

_NATIVE = {"cpu": cpu.KERNELS, "cuda": cuda.KERNELS}
_NO_CURE = "PYG_LIB_BACKEND=reference chooses the fallback without a warning"
_warned: dict[str | None, object] = {}


class Backend(NamedTuple):
    """What runs the ops on one device, as `backend` tells it.

    Examples:
        >>> with config.override(backend="reference"):
        ...     name, cause = backend()
        >>> name, cause
        ('reference', 'pyg_lib.config.backend asks for it')
    """

    name: str
    """``"cpu"``, ``"sm80"`` or ``"sm90"`` for native kernels, or ``"reference"``."""
    cause: str | None = None
    """Why it is the reference."""


Backend.__module__ = "pyg_lib"  # For pickles.


def backend(device: torch.device | str = "cpu") -> Backend:
    """The backend that serves `device` under the present `config`.

    Raises:
        RuntimeError: If `config.backend` asks for native kernels that cannot run there.

    Examples:
        >>> with config.override(backend="auto"):
        ...     backend("meta").name  # The native kernels are for CPUs and NVIDIA GPUs.
        'reference'
    """
    device = torch.device(device)
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    return _resolve(device, config.backend)


def kernels_on(device: torch.device) -> Kernels:
    return _kernels(device, config.backend)


def kernels_for(tensor: Tensor) -> Kernels:
    return _kernels(tensor.device, config.backend)


@functools.cache
def _kernels(device: torch.device, wanted: str) -> Kernels:
    name, cause = _resolve(device, wanted)
    if name != "reference":
        return _NATIVE[device.type]
    # Several GPUs, or threads, may meet the same cause. Only the first leaves its token.
    token = object()
    if wanted == "auto" and device.type in _NATIVE and _warned.setdefault(cause, token) is token:
        warnings.warn(f"pyg_lib uses its pure-torch fallback on {device}: {cause}", stacklevel=2)
    return reference.KERNELS


@functools.cache
def _resolve(device: torch.device, wanted: str) -> Backend:
    if wanted == "reference":
        return Backend("reference", "pyg_lib.config.backend asks for it")
    try:
        return Backend(_native_family(device, wanted))
    except loader.Unavailable as error:
        if wanted == "auto":
            return Backend("reference", str(error))
        raise RuntimeError(
            f"pyg_lib.config.backend is {wanted!r}, which cannot run on {device}: {error}"
        ) from error


def _native_family(device: torch.device, wanted: str) -> str:
    if device.type == "cpu":
        loader.load("cpu")
        return "cpu"
    if device.type != "cuda" or torch.version.hip:
        raise loader.Unavailable(f"the native kernels are for CPUs and NVIDIA GPUs. {_NO_CURE}")
    if not torch.cuda.is_available():
        raise loader.Unavailable("torch finds no GPU. Install NVIDIA's driver and a CUDA torch")
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        raise loader.Unavailable(
            f"the kernels need compute capability 8.0, not {major}.{minor}. {_NO_CURE}"
        )
    has_sm90 = _probe(device, f"{major}.{minor}")
    if wanted == "sm90" and not has_sm90:
        raise loader.Unavailable("the SM90 kernels need compute capability 9.0 and a build for it")
    return "sm90" if has_sm90 and wanted != "sm80" else "sm80"


def _probe(device: torch.device, capability: str) -> bool:
    """Whether the CUDA library runs its SM90 code on `device`. Raises if it can run none."""
    library = loader.load("cuda")
    try:
        return bool(library.has_sm90(device.index))
    except RuntimeError as error:
        cause = str(error).removeprefix("pyg_lib: ")
        if "out of memory" in cause:
            raise  # That passes, but the choice of a backend would last.
        cure = f"Reinstall pyg_lib with TORCH_CUDA_ARCH_LIST={capability} and pip's --no-cache-dir"
        if "driver" in cause or "toolchain" in cause:
            major, minor = divmod(library.cuda_version() // 10, 100)
            cure = (
                f"Install an NVIDIA driver for CUDA {major}.{minor}, or reinstall pyg_lib with a "
                "CUDA toolkit that the driver supports"
            )
        raise loader.Unavailable(f"{cause}. {cure}") from error
