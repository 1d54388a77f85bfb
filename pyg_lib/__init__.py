"""Fused layers, loaders, samplers and ops that speed up PyG's graph networks."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from pyg_lib import classes, ops, optim, sampler
from pyg_lib._kernels.backend import Backend, backend
from pyg_lib._kernels.installed import cuda_version, include_dir
from pyg_lib._runtime import stock_pyg, stored_names
from pyg_lib._runtime.config import config
from pyg_lib.home import get_home_dir, set_home_dir
from pyg_lib.sampler import _metis

# PyG takes the presence of `partition` for a promise that METIS works.
if _metis.is_installed():
    from pyg_lib import partition as partition

stock_pyg.mend_on_import()

__version__ = "1.1.0"

__all__ = [
    "Backend",
    "__version__",
    "backend",
    "classes",
    "config",
    "cuda_version",
    "get_home_dir",
    "include_dir",
    "ops",
    "optim",
    "sampler",
    "set_home_dir",
]

stored_names.publish(__name__)

# A type checker that saw `__getattr__` would know nothing of `nn`, and accept any misspelt name.
if TYPE_CHECKING:
    from pyg_lib import loader as loader
    from pyg_lib import nn as nn
else:

    def __getattr__(name: str) -> ModuleType:
        # These need PyG, which imports us while it is half initialised.
        if name in ("loader", "nn"):
            return importlib.import_module(f"pyg_lib.{name}")
        raise AttributeError(f"module 'pyg_lib' has no attribute {name!r}")
