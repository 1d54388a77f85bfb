"""Imports the kernels of the ops, and finds those for a tensor's device."""
# ruff: noqa: F401

from types import ModuleType

from torch import Tensor

import pyg_lib.cpu.assembly
import pyg_lib.cpu.matching
import pyg_lib.cpu.matmul
import pyg_lib.cpu.points
import pyg_lib.cpu.segment
import pyg_lib.cpu.sort
import pyg_lib.cuda.assembly
import pyg_lib.cuda.matching
import pyg_lib.cuda.matmul
import pyg_lib.cuda.points
import pyg_lib.cuda.segment
import pyg_lib.cuda.sort
import pyg_lib.cuda.spline
import pyg_lib.reference.assembly
import pyg_lib.reference.matching
import pyg_lib.reference.matmul
import pyg_lib.reference.points
import pyg_lib.reference.segment
import pyg_lib.reference.sort
from pyg_lib import _backend


def kernels_for(tensor: Tensor) -> ModuleType:
    return _backend.kernels_on(tensor.device)
