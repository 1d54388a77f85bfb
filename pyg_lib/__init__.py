"""Typed matrix products and samplers for heterogeneous graph networks in PyTorch."""

from pyg_lib import ops, sampler
from pyg_lib._backend import Backend, backend
from pyg_lib._config import config

__version__ = "1.0.0"

__all__ = ["Backend", "__version__", "backend", "config", "ops", "sampler"]
