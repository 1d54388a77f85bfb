"""Typed matrix products, layers and samplers for heterogeneous graph networks in PyTorch."""

import importlib
from types import ModuleType

from pyg_lib import ops, sampler
from pyg_lib._backend import Backend, backend
from pyg_lib._config import config

__version__ = "1.0.0"

__all__ = ["Backend", "__version__", "backend", "config", "ops", "sampler"]


def __getattr__(name: str) -> ModuleType:
    # `nn` needs PyG, which imports us while it is half initialised.
    if name == "nn":
        return importlib.import_module("pyg_lib.nn")
    raise AttributeError(f"module 'pyg_lib' has no attribute {name!r}")
