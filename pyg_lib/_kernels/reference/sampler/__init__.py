"""Graph sampling in vectorised torch. Indices are int64 throughout, whatever the graph's dtype."""

from pyg_lib._kernels.reference.sampler.neighbor import (
    expand_seeds,
    neighbor_sample,
    number_keys,
    prepare,
)
from pyg_lib._kernels.reference.sampler.ranges import edge_sample, take_ranges
from pyg_lib._kernels.reference.sampler.walk import random_walk

__all__ = [
    "edge_sample",
    "expand_seeds",
    "neighbor_sample",
    "number_keys",
    "prepare",
    "random_walk",
    "take_ranges",
]
