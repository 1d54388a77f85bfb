"""Sampling on budgets: what one node leaves of its fan-out goes to the nodes served after it."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler import draw
from pyg_lib._kernels.reference.sampler.hop import count_candidates, pick
from pyg_lib._kernels.reference.sampler.neighbor import Sampler
from pyg_lib._kernels.types.sampling import Options, Relation, Sample, Seeds, TypedGraph, read_seeds


class Path(NamedTuple):
    """The nodes that one sequence of relations found, from one group of seeds."""

    group: int  # A subgraph, or without `disjoint` the seeds of one type.
    budget: int


def sample_on_budgets(graph: TypedGraph, seeds: dict[str, Seeds]) -> Sample:
    return BudgetSampler(*read_seeds(graph, seeds), graph.options).sample(graph.relations)


class BudgetSampler(Sampler):
    """A path's budget is its number of seeds times the fan-outs along it."""

    def __init__(self, seeds: dict[str, Tensor], bounds: Tensor | None, options: Options) -> None:
        super().__init__(seeds, bounds, options)
        self.paths: list[Path] = []
        self.path_of: dict[str, list[int]] = {}  # For the newest nodes of each type.
        self.path_of_edges: list[list[int]] = []  # For each relation that this hop has followed.
        for node_type, seed in seeds.items():
            groups, size = (len(seed), 1) if options.disjoint else (1, len(seed))
            numbers = range(len(self.paths), len(self.paths) + groups)
            self.paths += [Path(number, size) for number in numbers]
            self.path_of[node_type] = list(numbers) * size

    def _hop(self, relations: dict[str, Relation], hop: int) -> dict[str, Tensor]:
        self.path_of_edges.clear()
        followed = super()._hop(relations, hop)

        # A node belongs to the path of the first edge that reached it.
        reached: dict[str, dict[int, int]] = {node_type: {} for node_type in self.nodes}
        for (name, edges), paths in zip(followed.items(), self.path_of_edges, strict=True):
            for target, path in zip(edges[1].tolist(), paths, strict=True):
                reached[relations[name].target].setdefault(target, path)
        for node_type, nodes in self.nodes.items():
            newest = range(len(nodes.keys) - nodes.per_hop[-1], len(nodes.keys))
            self.path_of[node_type] = [reached[node_type][position] for position in newest]
        return followed

    def _follow(self, relation: Relation, first: int, k: int) -> tuple[Tensor, Tensor, Tensor]:
        """Serves the nodes with the fewest candidates first, since they leave the most."""
        subgraph, nodes = self._split(self.nodes[relation.source].keys[first:])
        if k == 0 or len(nodes) == 0:
            self.path_of_edges.append([])
            return nodes[:0], nodes[:0], nodes[:0]

        bounds = None if self.bounds is None else self.bounds[subgraph]
        candidates, order = count_candidates(relation, nodes, bounds).sort(stable=True)
        parents = [self.path_of[relation.source][i] for i in order.tolist()]
        quotas, children = self._share(parents, candidates.tolist(), k)

        def serve(served: Tensor, quota: int) -> draw.Picks:
            at = order[served]
            own_bounds = None if bounds is None else bounds[at]
            return pick(relation, nodes[at], own_bounds, quota, False, self.options.latest)

        if k < 0:
            served, edges = serve(torch.arange(len(order), device=order.device), k)
        else:
            served, edges = draw.by_quota(order.new_tensor(quotas), serve)
        self.path_of_edges.append([children[parents[i]] for i in served.tolist()])
        owner = order[served]
        keys = relation.graph.targets(edges) * self.num_subgraphs + subgraph[owner]
        return first + owner, keys, edges

    def _share(
        self, parents: list[int], candidates: list[int], k: int
    ) -> tuple[list[int], dict[int, int]]:
        """The quota of each node in turn, and the new path that continues each of their paths."""
        budgets = {path: self.paths[path].budget * max(k, 0) for path in parents}
        if k < 0:
            for path, count in zip(parents, candidates, strict=True):
                budgets[path] += count
        children = {path: len(self.paths) + i for i, path in enumerate(budgets)}
        self.paths += [Path(self.paths[path].group, budget) for path, budget in budgets.items()]

        waiting, quotas = Counter(self.paths[path].group for path in parents), []
        for path, count in zip(parents, candidates, strict=True):
            group = self.paths[path].group
            quotas.append(min(count, budgets[path] // waiting[group]))
            budgets[path] -= quotas[-1]
            waiting[group] -= 1
        return quotas, children
