"""Loads the compiled libraries. No other file imports tvm_ffi."""

import functools
from pathlib import Path
from typing import Any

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
    path = Path(__file__).with_name(f"libpyg_{device_type}.so")
    if not path.exists():
        cause = _WHY_NOT_BUILT[device_type]
        if path.parent.with_name("csrc").is_dir():
            cause = f"this is a clone, where only `pip install -e .` puts it. Or else {cause}"
        raise Unavailable(f"the {device_type.upper()} library is not in {path.parent}: {cause}")
    try:
        import tvm_ffi
    except Exception as error:
        raise Unavailable(
            f"tvm_ffi cannot be imported ({error}). Reinstall apache-tvm-ffi"
        ) from error
    try:
        return tvm_ffi.load_module(str(path))
    except Exception as error:
        raise Unavailable(
            f"{path} cannot be loaded ({error}). Reinstall pyg_lib from source on this machine"
        ) from error
