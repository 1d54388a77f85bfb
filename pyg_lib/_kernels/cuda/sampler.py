"""The samplers on CUDA. Neighbours and walks have kernels, and the others run in pure torch."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.cpu import sampler as cpu
from pyg_lib._kernels.cuda.neighbors import DeviceGraph
from pyg_lib._kernels.reference import sampler as reference
from pyg_lib._kernels.reference.sampler.neighbor import with_induced_edges
from pyg_lib._kernels.reference.sampler.whole import WholeSamples
from pyg_lib._kernels.types.graph import Graph, Vector
from pyg_lib._kernels.types.sampling import Sample, Seeds, TypedGraph

edge_sample = reference.edge_sample
expand_seeds = reference.expand_seeds
number_keys = reference.number_keys
take_ranges = reference.take_ranges


def neighbor_sample(graph: TypedGraph, seeds: dict[str, Seeds], key: int | None = None) -> Sample:
    if not graph.hops:  # As for `subgraph`: there is nothing to draw.
        return reference.neighbor_sample(graph, seeds)
    # The key comes from the CPU's generator, so that one seed gives both devices one sample.
    started = DeviceGraph(graph).start(seeds, cpu.key_for(graph) if key is None else key)
    if graph.options.directed:
        return started.by_type(graph.dtype)
    return with_induced_edges(graph, seeds, started.by_type(torch.int64))


def prepare(graph: TypedGraph) -> DeviceGraph | WholeSamples:
    prepared = (
        DeviceGraph(graph) if graph.options.directed else WholeSamples(graph, neighbor_sample)
    )
    torch.cuda.current_stream(graph.device).synchronize()  # Other streams may read the graph now.
    return prepared


def random_walk(graph: Graph, seeds: Vector, walk_length: int, p: float, q: float) -> Tensor:
    key = seeds.values.new_empty((), dtype=torch.int64).random_()
    out, failed = key.new_empty(len(seeds), walk_length + 1), key.new_zeros(())
    operands = graph.rowptr.values, graph.col.values, failed, seeds.values
    loader.load("cuda").random_walk(*operands, p, q, key, out)
    if torch.cuda.is_current_stream_capturing():
        torch._assert_async(failed == 0, "random_walk: 'rowptr', 'col' or 'seed' is out of range")
    elif failed:
        # The CPU's kernel takes the same walks, and so can name the bad value.
        on_host = Graph(_to_host(graph.rowptr), _to_host(graph.col), graph.num_targets)
        cpu.random_walk(on_host, _to_host(seeds), walk_length, p, q, int(key))
        raise RuntimeError("random_walk: 'rowptr', 'col' or 'seed' is out of range")
    return out


def _to_host(vector: Vector) -> Vector:
    return replace(vector, values=vector.values.cpu())
