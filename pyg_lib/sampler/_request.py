"""From the arguments of a neighbour sampling op to its results."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_lib.reference.sampler.graph import Graph, Vector
from pyg_lib.reference.sampler.neighbor import Options, Sampler
from pyg_lib.reference.sampler.relation import Relation
from pyg_lib.sampler._arguments import Arguments, result_dtype

Tensors = dict[str, Tensor]
Counts = dict[str, list[int]]
TypedSample = tuple[Tensors, Tensors, Tensors, Tensors | None, Counts, Counts]


@dataclass
class Request:
    """A call in typed form. `edge_types` maps each relation's key to its (src, dst) types."""

    hetero: bool
    node_types: list[str]
    edge_types: dict[str, tuple[str, str]]
    rowptr: Tensors
    col: Tensors
    seed: Tensors
    num_neighbors: Counts
    node_time: Tensors
    edge_time: Tensors
    seed_time: Tensors
    edge_weight: Tensors
    options: Options

    def __post_init__(self) -> None:
        self.indices = [*self.rowptr.values(), *self.col.values(), *self.seed.values()]
        self.check = Arguments(
            "hetero_neighbor_sample" if self.hetero else "neighbor_sample",
            self.indices[0].device if self.indices else torch.device("cpu"),
        )

    def run(self) -> TypedSample:
        self._check_options()
        self._check_keys()
        num_nodes = self._num_nodes()
        relations = {key: self._relation(key, num_nodes) for key in self.edge_types}

        # Seeded types come first, since subgraphs are numbered in the order of the seeds.
        seeds = {key: self._seed(key).node_ids(num_nodes[key]) for key in self.seed}
        bounds = [self._bounds(*item) for item in seeds.items() if self.node_time or self.edge_time]
        none = torch.empty(0, dtype=torch.int64, device=self.check.device)
        seeds |= {key: none for key in self.node_types if key not in seeds}

        sampler = Sampler(seeds, torch.cat(bounds) if bounds else None, self.options)
        edges = sampler.sample(relations)

        dtype = result_dtype(*self.indices)
        size = max([sampler.num_subgraphs, *(len(nodes.keys) for nodes in sampler.nodes.values())])
        if size - 1 > torch.iinfo(dtype).max:
            raise self.check.error(f"{dtype} cannot number {size} sampled nodes: pass int64 seeds")
        source = {key: part.source.to(dtype) for key, part in edges.items()}
        target = {key: part.target.to(dtype) for key, part in edges.items()}
        edge_ids = {key: part.ids.to(dtype) for key, part in edges.items()}
        return (
            target if self.options.csc else source,
            source if self.options.csc else target,
            {key: sampler.node_ids(key).to(dtype) for key in self.node_types},
            edge_ids if self.options.return_edge_id else None,
            {key: sampler.nodes[key].per_hop for key in self.node_types},
            {key: part.per_hop for key, part in edges.items()},
        )

    def _name(self, argument: str, key: str | None = None) -> str:
        """An argument, or one entry of it, as the caller knows it."""
        if not self.hetero:
            return f"'{argument}'"
        return f"'{argument}_dict'" if key is None else f"{argument}_dict[{key!r}]"

    def _check_options(self) -> None:
        error, strategy = self.check.error, self.options.temporal_strategy
        node_time, edge_time = self._name("node_time"), self._name("edge_time")
        if strategy not in ("uniform", "last"):
            raise error(f"'temporal_strategy' must be 'uniform' or 'last', but it is {strategy!r}")
        if self.node_time and self.edge_time:
            raise error(f"only one of {node_time} and {edge_time} may be given, but both are")
        if (self.node_time or self.edge_time) and not self.options.disjoint:
            time = node_time if self.node_time else edge_time
            raise error(f"{time} needs disjoint subgraphs, but 'disjoint' is False")

    def _check_keys(self) -> None:
        error = self.check.error
        for argument in "rowptr", "col", "num_neighbors":
            if missing := [key for key in self.edge_types if key not in getattr(self, argument)]:
                raise error(
                    f"{self._name(argument)} must have every edge type, but lacks {missing}"
                )
        if unknown := [key for key in self.seed if key not in self.node_types]:
            raise error(f"'seed_dict' must have keys among {self.node_types}, but it has {unknown}")
        num_hops = {key: len(self.num_neighbors[key]) for key in self.edge_types}
        if len(set(num_hops.values())) > 1:
            raise error(f"'num_neighbors_dict' must have lists of one length, but has {num_hops}")

    def _ends(self, key: str) -> tuple[str, str]:
        """The node type that a relation expands, and the one that it finds."""
        src, dst = self.edge_types[key]
        return (dst, src) if self.options.csc else (src, dst)

    def _num_nodes(self) -> dict[str, int]:
        """The limit on each type's ids: the size of its pointers, or else what a key can hold."""
        sizes: dict[str, int] = {}
        for key in self.edge_types:
            source = self._ends(key)[0]
            sizes[source] = max(sizes.get(source, 0), self.rowptr[key].numel() - 1)
        num_seeds = sum(seed.numel() for seed in self.seed.values()) if self.options.disjoint else 1
        limit = torch.iinfo(torch.int64).max // max(num_seeds, 1)
        return {key: min(sizes.get(key, limit), limit) for key in self.node_types}

    def _relation(self, key: str, num_nodes: dict[str, int]) -> Relation:
        source, target = self._ends(key)
        rowptr = self.check.pointer(self._name("rowptr", key), self.rowptr[key])
        col = self.check.vector(self._name("col", key), self.col[key])

        def per_edge(argument: str, given: Tensors, floating: bool = False) -> Vector | None:
            if key not in given:
                return None
            return self.check.parallel_to(col, self._name(argument, key), given[key], floating)

        return Relation(
            source,
            target,
            Graph(rowptr, col, num_nodes[target]),
            self.num_neighbors[key],
            self._node_time(target) if target in self.node_time else None,
            per_edge("edge_time", self.edge_time),
            per_edge("edge_weight", self.edge_weight, floating=True),
        )

    def _node_time(self, key: str) -> Vector:
        return self.check.vector(self._name("node_time", key), self.node_time[key])

    def _seed(self, key: str) -> Vector:
        # PyG's loaders keep their seeds on the CPU wherever the graph is.
        return self.check.vector(self._name("seed", key), self.seed[key].to(self.check.device))

    def _bounds(self, key: str, seeds: Tensor) -> Tensor:
        """The latest time that each seed of a type may see."""
        name = self._name("seed_time", key)
        if key in self.seed_time:
            times = self.seed_time[key].to(self.check.device)
            return self.check.parallel_to(self._seed(key), name, times).values.long()
        if key in self.node_time and not self.seed_time:
            return self._node_time(key).of_nodes(seeds)
        raise self.check.error(f"Seed time is needed to sample by time, but {name} is missing")
