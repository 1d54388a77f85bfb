"""Python classes that importing this package also makes reachable under `torch.classes.pyg`."""

import torch

from pyg_lib.classes.hash_map import CPUHashMap, CUDAHashMap
from pyg_lib.classes.samplers import HeteroNeighborSampler, NeighborSampler

__all__ = ["CPUHashMap", "CUDAHashMap", "HeteroNeighborSampler", "NeighborSampler"]

vars(torch.classes.pyg).update({name: globals()[name] for name in __all__})
