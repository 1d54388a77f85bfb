"""Finds the kernels of the samplers."""

from types import ModuleType

import torch

import pyg_lib.cpu.sampler
import pyg_lib.cuda.sampler
import pyg_lib.reference.sampler
from pyg_lib import _backend
from pyg_lib._config import config

_MODULES = {
    "cpu": pyg_lib.cpu.sampler,
    "cuda": pyg_lib.cuda.sampler,
    "reference": pyg_lib.reference.sampler,
}


def kernels_on(device: torch.device) -> ModuleType:
    return _MODULES[_backend.select(device, config.backend)]
