"""The samplers on CUDA. Random walks have a kernel, and the others run there in pure torch."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_lib import _native
from pyg_lib._config import config
from pyg_lib.cpu import sampler as cpu
from pyg_lib.reference import sampler as reference
from pyg_lib.reference.sampler.graph import Graph, Vector

edge_sample = reference.edge_sample
expand_seeds = reference.expand_seeds
neighbor_sample = reference.neighbor_sample
number_keys = reference.number_keys
take_ranges = reference.take_ranges


def random_walk(graph: Graph, seeds: Vector, walk_length: int, p: float, q: float) -> Tensor:
    key = seeds.values.new_empty((), dtype=torch.int64).random_()
    if config.debug:
        # The CPU's kernel takes the same walks, and raises where this one would trip an assertion.
        on_host = Graph(_to_host(graph.rowptr), _to_host(graph.col), graph.num_targets)
        cpu.random_walk(on_host, _to_host(seeds), walk_length, p, q, int(key))

    out = key.new_empty(len(seeds), walk_length + 1)
    vectors = graph.rowptr.values, graph.col.values, seeds.values
    _native.load("cuda").random_walk(*vectors, p, q, key, out)
    return out


def _to_host(vector: Vector) -> Vector:
    return replace(vector, values=vector.values.cpu())
