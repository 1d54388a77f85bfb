"""Finds the kernels of the samplers."""

from types import ModuleType

import torch

import pyg_lib.cpu.sampler
import pyg_lib.cuda.sampler
import pyg_lib.reference.sampler
from pyg_lib import _backend
from pyg_lib._config import config


def kernels_on(device: torch.device) -> ModuleType:
    kernels: ModuleType = getattr(pyg_lib, _backend.select(device, config.backend)).sampler
    return kernels
