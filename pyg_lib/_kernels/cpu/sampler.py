"""The samplers on the CPU. The kernels check the graph's values; all else arrives validated."""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.cpu._results import collect
from pyg_lib._kernels.native.sampler import spell_reals
from pyg_lib._kernels.reference.sampler.whole import WholeSamples
from pyg_lib._kernels.types.graph import Graph, Vector
from pyg_lib._kernels.types.sampling import (
    Edges,
    Options,
    Relation,
    Sample,
    Seeds,
    TypedGraph,
    count_subgraphs,
    read_seeds,
)
from pyg_lib._kernels.types.times import as_instants


def neighbor_sample(graph: TypedGraph, seeds: dict[str, Seeds], key: int | None = None) -> Sample:
    ids, bounds = read_seeds(graph, seeds)
    relations, options, hops = graph.relations, graph.options, graph.hops
    numbers = {node_type: number for number, node_type in enumerate(ids)}
    edge_types = [
        part
        for each in relations.values()
        for part in (
            numbers[each.source],
            numbers[each.target],
            hops,
            *each.fanouts,
            *_relation(each),
        )
    ]
    context = _context(key_for(graph) if key is None else key, ids, bounds, options)
    node_counts, edge_counts = _empty(len(ids), hops + 1), _empty(len(relations), hops)
    results = collect(
        len(ids) + 3 * len(relations), loader.load("cpu").neighbor_sample,
        *context, options.directed, options.disjoint,
        node_counts, edge_counts, len(ids), *ids.values(), len(relations), *edge_types,
    )  # fmt: skip

    take = iter(results).__next__
    return Sample(
        {name: take().view(-1, 2) if options.disjoint else take() for name in ids},
        dict(zip(ids, node_counts.tolist(), strict=True)),
        {
            name: Edges(take(), take(), take(), per_hop)
            for name, per_hop in zip(relations, edge_counts.tolist(), strict=True)
        },
    )


def prepare(graph: TypedGraph) -> WholeSamples:
    return WholeSamples(graph, neighbor_sample)


def key_for(graph: TypedGraph) -> int:
    """Without hops nothing is drawn, and `subgraph` must leave torch's generator as it is."""
    return _draw_key() if graph.hops else 0


def expand_seeds(
    seeds: Tensor, bounds: Tensor | None, relation: Relation, options: Options
) -> tuple[Tensor, ...]:
    context = _context(_draw_key(), {"": seeds}, bounds, options)
    arguments = *context, seeds, relation.fanouts[0], *_relation(relation)
    return tuple(collect(3, loader.load("cpu").expand_seeds, *arguments))


def number_keys(seeds: Tensor, keys: Tensor) -> Tensor:
    out = _empty(keys.numel())
    loader.load("cpu").number_keys(seeds, keys, out)
    return out


def take_ranges(values: Tensor, start: Tensor, count: Tensor) -> Tensor:
    offsets = torch.cat([count.new_zeros(1), count.cumsum(0)])
    out = _empty(int(offsets[-1]))
    loader.load("cpu").take_ranges(values, start, offsets, out, torch.get_num_threads())
    return out


def edge_sample(rowptr: Vector, num_edges: int, nodes: Tensor, count: int, factor: float) -> Tensor:
    arguments = *_named(rowptr), num_edges, nodes, count, factor, _draw_key()
    return collect(1, loader.load("cpu").edge_sample, *arguments, torch.get_num_threads())[0]


def random_walk(
    graph: Graph, seeds: Vector, walk_length: int, p: float, q: float, key: int | None = None
) -> Tensor:
    out = _empty(len(seeds), walk_length + 1)
    loader.load("cpu").random_walk(
        *_graph(graph), *_named(seeds), p, q, _draw_key() if key is None else key, out,
        torch.get_num_threads(),
    )  # fmt: skip
    return out


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int64, device="cpu")


def _draw_key() -> int:
    """The one number that a call takes from torch's generator."""
    return int(_empty().random_())


# These spell out an object as the C++ class of its name reads it.


def _context(
    key: int, seeds: dict[str, Tensor], bounds: Tensor | None, options: Options
) -> tuple[Any, ...]:
    subgraphs = count_subgraphs(seeds, options.disjoint)
    instants = None if bounds is None else as_instants(bounds).contiguous()
    return key, torch.get_num_threads(), options.replace, options.latest, subgraphs, instants


def _relation(relation: Relation) -> tuple[Any, ...]:
    times = *_reals(relation.target_time), *_reals(relation.edge_time)
    return *_graph(relation.graph), *times, *_reals(relation.weight)


def _reals(vector: Vector | None) -> tuple[str, Tensor | None, bool]:
    return _named(vector)[0], *spell_reals(vector)


def _graph(graph: Graph) -> tuple[Any, ...]:
    return *_named(graph.rowptr), *_named(graph.col), graph.num_targets


def _named(vector: Vector | None) -> tuple[str, Tensor | None]:
    return ("", None) if vector is None else (f"{vector.op}: '{vector.name}'", vector.values)
