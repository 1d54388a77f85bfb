"""Graph sampling. Importing this package registers its ops under `torch.ops.pyg`."""

from pyg_lib.sampler import _distributed, _relabel  # noqa: F401
from pyg_lib.sampler.edges import edge_sample
from pyg_lib.sampler.induced import subgraph
from pyg_lib.sampler.neighbor import hetero_neighbor_sample, neighbor_sample
from pyg_lib.sampler.walk import random_walk

__all__ = ["edge_sample", "hetero_neighbor_sample", "neighbor_sample", "random_walk", "subgraph"]
