"""Loads the compiled libraries. No other file imports tvm_ffi."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from pyg_lib._kernels.sources import source_hash

_PACKAGE = Path(__file__).parents[1]
_SOURCES = _PACKAGE.with_name("csrc")  # Only a clone has them.

_OLDEST_FFI, _TOO_NEW_FFI = "0.1.5", "0.2"
FFI_REQUIREMENT = f"apache-tvm-ffi>={_OLDEST_FFI},<{_TOO_NEW_FFI}"

_WHY_NOT_BUILT = {
    "cpu": "no C++ compiler was found at install time. Install g++ or clang++, then reinstall "
    "pyg_lib with pip's --no-cache-dir",
    "cuda": "the install found no nvcc, no C++ compiler or no GPU of compute capability 8.0 or "
    "newer, or FORCE_CUDA was 0. Install CUDA 12.1 or newer, then reinstall pyg_lib with "
    "FORCE_CUDA=1 and pip's --no-cache-dir",
}


class Unavailable(RuntimeError):
    """A native library cannot be used. The text gives the cause and the cure."""


@functools.cache
def load(device_type: str) -> Any:
    """The library for "cpu" or "cuda", whose attributes are its exported functions."""
    path = _PACKAGE / f"libpyg_{device_type}.so"
    if not path.exists():
        cause = _WHY_NOT_BUILT[device_type]
        if _SOURCES.is_dir():
            cause = f"this is a clone, where only `pip install -e .` puts it. Or else {cause}"
        raise Unavailable(f"the {device_type.upper()} library is not in {_PACKAGE}: {cause}")
    tvm_ffi = _import_tvm_ffi()
    try:
        library = tvm_ffi.load_module(str(path))
    except Exception as error:
        raise Unavailable(
            f"{path} cannot be loaded ({error}). Reinstall pyg_lib from source on this machine"
        ) from error
    # An install brings the Python and the library together, but `git pull` only the Python.
    if _SOURCES.is_dir() and not _is_current(library, device_type):
        raise Unavailable(f"{path} was built from other sources. Run `pip install -e .` again")
    return library


def call(device_type: str, name: str, *arguments: Any) -> Any:
    """For a function that takes a workspace."""
    try:
        return getattr(load(device_type), name)(*arguments)
    except MemoryError as error:
        raise out_of_memory(error) from None


def out_of_memory(error: MemoryError) -> torch.OutOfMemoryError:
    """A workspace comes from torch, whose class of error tvm_ffi does not carry."""
    return torch.OutOfMemoryError(str(error))


def _import_tvm_ffi() -> Any:
    cure = f"Reinstall {FFI_REQUIREMENT}"
    # Another release may misread the library, and some start a long compile on import.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version("apache-tvm-ffi")
        if not _numbers(_OLDEST_FFI) <= _numbers(version) < _numbers(_TOO_NEW_FFI):
            raise Unavailable(f"tvm_ffi has the unsupported version {version}. {cure}")
    try:
        with _without_starting_cuda(), _keeping_the_crash_handler():
            import tvm_ffi
    except Exception as error:
        raise Unavailable(f"tvm_ffi cannot be imported ({error}). {cure}") from error
    return tvm_ffi


@contextlib.contextmanager
def _without_starting_cuda() -> Iterator[None]:
    """tvm_ffi asks torch for a GPU. If the driver answered, no forked child could use one."""
    switch = "PYTORCH_NVML_BASED_CUDA_CHECK"
    before, os.environ[switch] = os.environ.get(switch), "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(switch, None)
        else:
            os.environ[switch] = before


@contextlib.contextmanager
def _keeping_the_crash_handler() -> Iterator[None]:
    """tvm_ffi takes SIGSEGV from `faulthandler`, whose handler the `signal` module cannot see."""
    sigaction, handler = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(512)
    sigaction(signal.SIGSEGV, None, handler)
    try:
        yield
    finally:
        sigaction(signal.SIGSEGV, handler, None)


def _numbers(version: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", version)]


def _is_current(library: Any, device_type: str) -> bool:
    wanted = source_hash(_SOURCES.parent, device_type)
    return hasattr(library, "source_hash") and library.source_hash() == wanted
