"""Calls a function of the CUDA library that takes `Options`."""

import functools
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._runtime.config import config
from pyg_lib._runtime.modes import allows_tf32

# `Fp32` and `Family` in options.h.
_FP32 = {"tf32": 0, "3xtf32": 1, "fma": 2}
_FAMILIES = {"sm80": 0, "auto": 1, "native": 1, "sm90": 2}


def call(name: str, like: Tensor, *arguments: Any) -> None:
    fp32 = "tf32" if like.dtype is not torch.float32 or allows_tf32() else config.fp32
    if fp32 == "auto":
        fp32 = _faster_fp32(like.get_device())
    try:
        getattr(loader.load("cuda"), name)(_FP32[fp32], _FAMILIES[config.backend], *arguments)
    except MemoryError as error:
        raise loader.out_of_memory(error) from None


@functools.cache
def _faster_fp32(device: int) -> str:
    """On these cards TF32 has at most twice the rate of FMA, which three products cannot repay."""
    major, minor = torch.cuda.get_device_capability(device)
    return "fma" if (major, minor) in ((8, 6), (8, 9)) or major == 12 else "3xtf32"
