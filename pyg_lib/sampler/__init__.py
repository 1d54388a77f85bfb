"""Graph sampling. Importing this package registers its ops under `torch.ops.pyg`."""

from pyg_lib.sampler.neighbor import hetero_neighbor_sample, neighbor_sample
from pyg_lib.sampler.walk import random_walk

__all__ = ["hetero_neighbor_sample", "neighbor_sample", "random_walk"]
