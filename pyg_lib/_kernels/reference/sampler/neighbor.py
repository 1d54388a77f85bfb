"""Multi-hop neighbour sampling over typed nodes and edges. A plain graph has one type of each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler import induce, weights
from pyg_lib._kernels.reference.sampler.hop import in_time, pick
from pyg_lib._kernels.reference.sampler.whole import WholeSamples
from pyg_lib._kernels.types.sampling import (
    Edges,
    Options,
    Relation,
    Sample,
    Seeds,
    TypedGraph,
    count_subgraphs,
    offsets_of,
    read_seeds,
)


@dataclass
class Nodes:
    """The sampled nodes of one type, by first appearance.

    A key is `node * num_subgraphs + subgraph`. Without `disjoint` there is one subgraph.
    """

    keys: Tensor
    per_hop: list[int]

    def locate(self, keys: Tensor) -> Tensor:
        """Where each key first occurs in the known keys followed by `keys`."""
        distinct, which = torch.cat([self.keys, keys]).unique(return_inverse=True)
        position = torch.arange(which.numel(), device=which.device)
        first = distinct.scatter_reduce(0, which, position, "amin", include_self=False)
        return first[which[self.keys.numel() :]]

    def add_hop(self, keys: Tensor) -> Tensor:
        """Appends the keys that are new, and returns the position of every key."""
        known, first = self.keys.numel(), self.locate(keys)
        is_new = first == torch.arange(known, known + keys.numel(), device=keys.device)
        self.keys = torch.cat([self.keys, keys[is_new]])
        self.per_hop.append(self.keys.numel() - known)
        appended_at = known - 1 + is_new.cumsum(0)
        return torch.where(first < known, first, appended_at[(first - known).clamp(min=0)])


def neighbor_sample(graph: TypedGraph, seeds: dict[str, Seeds], key: int | None = None) -> Sample:
    sampler = Sampler(*read_seeds(graph, seeds), graph.options)
    if key is None:
        return sampler.sample(graph.relations)
    with _seeded(graph.device, key):
        return sampler.sample(graph.relations)


def prepare(graph: TypedGraph) -> WholeSamples:
    return WholeSamples(graph, neighbor_sample)


def with_induced_edges(graph: TypedGraph, seeds: dict[str, Seeds], sample: Sample) -> Sample:
    """A sample's nodes, with all edges among them."""
    sampler = Sampler(*read_seeds(graph, seeds), graph.options)
    for node_type, rows in sample.nodes.items():
        keys = rows[:, 1] * sampler.num_subgraphs + rows[:, 0] if graph.options.disjoint else rows
        sampler.nodes[node_type] = Nodes(keys, sample.nodes_per_hop[node_type])
    return sample._replace(edges=sampler.induced(graph.relations))


def expand_seeds(
    seeds: Tensor, bounds: Tensor | None, relation: Relation, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    owner, edges = pick(
        relation, seeds, bounds, relation.fanouts[0], options.replace, options.latest
    )
    return offsets_of(owner, len(seeds)), relation.graph.targets(edges), edges


def number_keys(seeds: Tensor, keys: Tensor) -> Tensor:
    return Nodes(seeds, [len(seeds)]).add_hop(keys)


class Sampler:
    """Grows one sample from `seeds`, which has a possibly empty entry for every node type.

    `bounds` holds the latest time that each subgraph may see, as `times.join` gives it.
    """

    def __init__(self, seeds: dict[str, Tensor], bounds: Tensor | None, options: Options) -> None:
        self.bounds, self.options = bounds, options
        self.num_subgraphs = count_subgraphs(seeds, options.disjoint)
        self.nodes: dict[str, Nodes] = {}
        seen = 0
        for node_type, seed in seeds.items():
            subgraph = torch.arange(seen, seen + len(seed), device=seed.device) % self.num_subgraphs
            self.nodes[node_type] = Nodes(seed * self.num_subgraphs + subgraph, [len(seed)])
            seen += len(seed)

    def sample(self, relations: dict[str, Relation]) -> Sample:
        edges = self._edges(relations)
        return Sample(
            {node_type: self._node_ids(node_type) for node_type in self.nodes},
            {node_type: nodes.per_hop for node_type, nodes in self.nodes.items()},
            edges,
        )

    def induced(self, relations: dict[str, Relation]) -> dict[str, Edges]:
        return {name: self._induce(relation) for name, relation in relations.items()}

    def _edges(self, relations: dict[str, Relation]) -> dict[str, Edges]:
        """Runs all hops. Afterwards `nodes` holds what they reached."""
        num_hops = max((len(relation.fanouts) for relation in relations.values()), default=0)
        hops = [self._hop(relations, hop) for hop in range(num_hops)]
        if not self.options.directed:
            return self.induced(relations)

        edges = {}
        for name, relation in relations.items():
            parts = [hop[name] for hop in hops]
            none = self.nodes[relation.source].keys.new_empty(3, 0)
            source, target, ids = torch.cat([none, *parts], dim=1)
            edges[name] = Edges(source, target, ids, [part.size(1) for part in parts])
        return edges

    def _node_ids(self, node_type: str) -> Tensor:
        keys = self.nodes[node_type].keys
        return torch.stack(self._split(keys), dim=1) if self.options.disjoint else keys

    def _split(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        return keys % self.num_subgraphs, keys // self.num_subgraphs

    def _follow(self, relation: Relation, first: int, k: int) -> tuple[Tensor, Tensor, Tensor]:
        """Expands the source nodes from position `first` on: (source, key of target, edge)."""
        subgraph, nodes = self._split(self.nodes[relation.source].keys[first:])
        bounds = None if self.bounds is None else self.bounds[subgraph]
        owner, edges = pick(relation, nodes, bounds, k, self.options.replace, self.options.latest)
        keys = relation.graph.targets(edges) * self.num_subgraphs + subgraph[owner]
        return first + owner, keys, edges

    def _hop(self, relations: dict[str, Relation], hop: int) -> dict[str, Tensor]:
        """Expands the newest nodes. Returns the rows (source, target, edge) of each relation."""
        sources, keys, edges = {}, {}, {}
        for name, relation in relations.items():
            first, k = sum(self.nodes[relation.source].per_hop[:-1]), relation.fanouts[hop]
            sources[name], keys[name], edges[name] = self._follow(relation, first, k)

        # Numbering sorts all nodes of a type, so do it once for all relations that lead there.
        targets: dict[str, Tensor] = {}
        for node_type, nodes in self.nodes.items():
            found = {name: keys[name] for name in keys if relations[name].target == node_type}
            positions = nodes.add_hop(torch.cat([nodes.keys[:0], *found.values()]))
            parts = positions.split([len(part) for part in found.values()])
            targets.update(zip(found, parts, strict=True))
        return {name: torch.stack([sources[name], targets[name], edges[name]]) for name in keys}

    def _induce(self, relation: Relation) -> Edges:
        """All edges among the sampled nodes."""
        sources, targets = self.nodes[relation.source], self.nodes[relation.target]
        subgraph, nodes = self._split(sources.keys)
        start, count = in_time(
            relation, nodes, None if self.bounds is None else self.bounds[subgraph]
        )
        rows = induce.edges_into(
            targets.keys, self.num_subgraphs, relation.graph, start, count, subgraph
        )
        if relation.weight is not None:
            rows = rows[:, weights.read(relation.weight, rows[2]) > 0]
        source, target, ids = rows

        # An edge goes to the first hop that has expanded its source and knows its target, or else
        # to the last. Dropping the last hops' nodes and edges then leaves a valid graph.
        num_hops = len(relation.fanouts)
        hop = torch.maximum(_hop_found(sources)[source] + 1, _hop_found(targets)[target])
        hop, order = hop.clamp(max=num_hops).sort(stable=True)
        per_hop = hop.bincount(minlength=num_hops + 1)[1:].tolist()
        return Edges(source[order], target[order], ids[order], per_hop)


def _hop_found(nodes: Nodes) -> Tensor:
    """The hop that found each node, which is 0 for a seed."""
    return torch.repeat_interleave(nodes.keys.new_tensor(nodes.per_hop))


@contextmanager
def _seeded(device: torch.device, key: int) -> Iterator[None]:
    """Lends the device's generator to `key`."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        state = torch.Generator(device).manual_seed(key).get_state()
        if device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(device).set_rng_state(state, device)
        yield
