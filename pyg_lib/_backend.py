"""Chooses between the native kernels and the reference, for every op."""

import functools
import sys
import warnings
from types import ModuleType
from typing import NamedTuple

import torch

from pyg_lib import _native
from pyg_lib._config import config


class Backend(NamedTuple):
    """What runs the ops on one device."""

    name: str
    """``"cpu"``, ``"sm80"`` or ``"sm90"`` for native kernels, or ``"reference"``."""
    cause: str | None = None
    """Why it is the reference."""


def backend(device: torch.device | str = "cpu") -> Backend:
    """The backend that serves `device` under the present `config`."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return _resolve(device, config.backend)


def kernels_on(device: torch.device) -> ModuleType:
    """A package with one module for each family of kernels, as far as those are imported."""
    return sys.modules[f"pyg_lib.{select(device, config.backend)}"]


@functools.cache
def select(device: torch.device, wanted: str) -> str:
    """The package that serves `device` with the backend `wanted`: "cpu", "cuda" or "reference"."""
    name, cause = _resolve(device, wanted)
    if name != "reference":
        return device.type
    if wanted == "auto" and device.type in ("cpu", "cuda"):
        warnings.warn(f"pyg_lib uses its pure-torch fallback on {device}: {cause}", stacklevel=2)
    return name


@functools.cache
def _resolve(device: torch.device, wanted: str) -> Backend:
    if wanted == "reference":
        return Backend("reference", "pyg_lib.config.backend asks for it")
    try:
        return Backend(_native_family(device, wanted))
    except _native.Unavailable as error:
        if wanted == "auto":
            return Backend("reference", str(error))
        raise RuntimeError(
            f"pyg_lib.config.backend is {wanted!r}, which cannot run on {device}: {error}"
        ) from error


def _native_family(device: torch.device, wanted: str) -> str:
    if device.type == "cpu":
        _native.load("cpu")
        return "cpu"
    if device.type != "cuda" or torch.version.hip:
        raise _native.Unavailable("the native kernels are for CPUs and NVIDIA GPUs")
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        raise _native.Unavailable(f"the kernels need compute capability 8.0, not {major}.{minor}")
    library = _native.load("cuda")
    try:
        has_sm90 = library.has_sm90(device.index)
    except RuntimeError as error:
        raise _native.Unavailable(
            f"{error}. Reinstall pyg_lib with TORCH_CUDA_ARCH_LIST={major}.{minor} and a CUDA "
            "toolkit that the driver supports"
        ) from error
    if wanted == "sm90" and not has_sm90:
        raise _native.Unavailable("the SM90 kernels need compute capability 9.0 and a build for it")
    return "sm90" if has_sm90 and wanted != "sm80" else "sm80"
