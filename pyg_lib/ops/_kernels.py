"""Finds the kernels of the typed products."""

from types import ModuleType

from torch import Tensor

import pyg_lib.cpu.matmul
import pyg_lib.cuda.matmul
import pyg_lib.reference.matmul
from pyg_lib import _backend
from pyg_lib._config import config

_MODULES = {
    "cpu": pyg_lib.cpu.matmul,
    "cuda": pyg_lib.cuda.matmul,
    "reference": pyg_lib.reference.matmul,
}


def kernels_for(tensor: Tensor) -> ModuleType:
    return _MODULES[_backend.select(tensor.device, config.backend)]
