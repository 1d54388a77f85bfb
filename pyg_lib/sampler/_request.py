"""From the arguments of a neighbour sampling op to its results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._kernels.types.graph import Graph, Vector
from pyg_lib._kernels.types.sampling import (
    Options,
    Relation,
    Sample,
    Seeds,
    TypedGraph,
    count_subgraphs,
)
from pyg_lib._runtime.dtypes import cast
from pyg_lib.sampler._arguments import Arguments, device_of, id_limit, result_dtype
from pyg_lib.sampler._types import EdgeType, Ends, ends_by_key, with_ends

T = TypeVar("T")
Tensors = dict[str, Tensor]
Counts = dict[str, list[int]]
TypedSample = tuple[Tensors, Tensors, Tensors, Tensors | None, Counts, Counts]


@dataclass
class Request:
    """A call in typed form. `edge_types` maps each relation's key to its (src, dst) types."""

    op: str
    hetero: bool
    node_types: list[str]
    edge_types: Ends
    rowptr: Tensors
    col: Tensors
    seed: Tensors
    num_neighbors: Counts
    node_time: Tensors
    edge_time: Tensors
    seed_time: Tensors
    edge_weight: Tensors
    options: Options
    may_lack_times: bool = False
    """Whether this may be one relation without times, of a graph whose others have them."""
    edge_order: Tensors = field(default_factory=dict)

    @classmethod
    def plain(
        cls,
        op: str,
        target: str,
        rowptr: Tensor,
        col: Tensor,
        seed: Tensor,
        num_neighbors: list[int],
        node_time: Tensor | None = None,
        edge_time: Tensor | None = None,
        seed_time: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *options: Any,
    ) -> "Request":
        """From the arguments of `neighbor_sample`. The relation "" leads from "" to `target`."""

        def typed(value: T | None, *more_keys: str) -> dict[str, T]:
            return {} if value is None else dict.fromkeys(["", *more_keys], value)

        chosen = Options(*options)
        ends = (target, "") if chosen.csc else ("", target)
        return cls(
            op, False, list(dict.fromkeys(ends)), {"": ends}, typed(rowptr), typed(col),
            typed(seed), typed(num_neighbors), typed(node_time, target), typed(edge_time),
            typed(seed_time), typed(edge_weight), chosen,
        )  # fmt: skip

    @classmethod
    def typed(
        cls,
        op: str,
        node_types: list[str],
        edge_types: list[EdgeType],
        rowptr: Tensors,
        col: Tensors,
        seed: Tensors,
        num_neighbors: Counts,
        node_time: Tensors | None = None,
        edge_time: Tensors | None = None,
        seed_time: Tensors | None = None,
        edge_weight: Tensors | None = None,
        *options: Any,
    ) -> "Request":
        """From the arguments of the op `hetero_neighbor_sample`."""
        ends = ends_by_key(op, edge_types)
        return cls(
            op, True, with_ends(node_types, ends), ends, rowptr, col, seed, num_neighbors,
            node_time or {}, edge_time or {}, seed_time or {}, edge_weight or {}, Options(*options),
        )  # fmt: skip

    def __post_init__(self) -> None:
        self.indices = [*self.rowptr.values(), *self.col.values(), *self.seed.values()]
        self.check = Arguments(self.op, device_of(self.indices), self.hetero)

    def run(self, sampler: Callable[..., Sample] | None = None) -> TypedSample:
        """The op's results, from the kernel of the graph's device unless there is a `sampler`."""
        sampler = sampler or kernels_on(self.check.device).sampler.neighbor_sample
        graph, seeds = self.graph(), self.seeds(self.seed, self.seed_time)
        dtype = result_dtype(*self.indices)
        nodes, nodes_per_hop, edges = sampler(graph._replace(dtype=dtype), seeds)

        subgraphs = count_subgraphs(self.seed, self.options.disjoint)
        self.check.numbering(max([subgraphs, *map(sum, nodes_per_hop.values())]), dtype)
        source = {key: cast(part.source, dtype) for key, part in edges.items()}
        target = {key: cast(part.target, dtype) for key, part in edges.items()}
        edge_ids = {key: cast(part.ids, dtype) for key, part in edges.items()}
        return (
            target if self.options.csc else source,
            source if self.options.csc else target,
            {key: cast(nodes[key], dtype) for key in self.node_types},
            edge_ids if self.options.return_edge_id else None,
            {key: nodes_per_hop[key] for key in self.node_types},
            {key: part.per_hop for key, part in edges.items()},
        )

    def graph(self, num_nodes: dict[str, int] | None = None) -> TypedGraph:
        """All but the seeds, after the checks that need no values."""
        self._check_options()
        self._check_keys()
        num_nodes = num_nodes or self._num_nodes()
        relations = {key: self._relation(key, num_nodes) for key in self.edge_types}
        return TypedGraph(self.check.device, num_nodes, relations, self.options)

    def seeds(self, ids: Tensors, times: Tensors) -> dict[str, Seeds]:
        """Likewise any seeds for that graph."""
        self.check.known_seeds(ids, self.node_types)
        if times:
            self._needs_times(f"'{self.check.name('seed_time')}'")
        return {key: self._seeds(key, each, times) for key, each in ids.items()}

    def _check_options(self) -> None:
        error, strategy = self.check.error, self.options.temporal_strategy
        node_time, edge_time = (f"'{self.check.name(n)}'" for n in ("node_time", "edge_time"))
        if strategy not in ("uniform", "last"):
            raise error(f"'temporal_strategy' must be 'uniform' or 'last', but it is {strategy!r}")
        if self.node_time and self.edge_time:
            raise error(f"only one of {node_time} and {edge_time} may be given, but both are")
        if (self.node_time or self.edge_time) and not self.options.disjoint:
            time = node_time if self.node_time else edge_time
            raise error(f"{time} needs disjoint subgraphs, but 'disjoint' is False")
        if self.options.latest:
            self._needs_times("'temporal_strategy' 'last'")

    def _needs_times(self, what: str) -> None:
        if not (self.node_time or self.edge_time or self.may_lack_times):
            node_time, edge_time = map(self.check.name, ("node_time", "edge_time"))
            raise self.check.error(
                f"{what} needs '{node_time}' or '{edge_time}', but neither is given"
            )

    def _check_keys(self) -> None:
        for argument in "rowptr", "col", "num_neighbors":
            self.check.has_keys(argument, getattr(self, argument), self.edge_types, "edge type")
        self.check.no_stray_keys("node_time", self.node_time, self.node_types)
        self.check.no_stray_keys("edge_time", self.edge_time, self.edge_types)
        # PyG collects the weights by their attribute's name, from the nodes too.
        weighted = [key for key in self.edge_weight if key not in self.node_types]
        self.check.no_stray_keys("edge_weight", weighted, self.edge_types)
        if self.edge_weight and self.edge_weight.keys().isdisjoint(self.edge_types):
            raise self.check.error(
                f"'{self.check.name('edge_weight')}' must weigh an edge type, but it has only the "
                f"keys {list(self.edge_weight)}"
            )
        fanouts = {key: self.num_neighbors[key] for key in self.edge_types}
        self.check.one_length("num_neighbors", fanouts)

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
        limit = id_limit(count_subgraphs(self.seed, self.options.disjoint))
        return {key: min(sizes.get(key, limit), limit) for key in self.node_types}

    def _relation(self, key: str, num_nodes: dict[str, int]) -> Relation:
        source, target = self._ends(key)
        rowptr = self.check.pointer(self.check.name("rowptr", key), self.rowptr[key])
        col = self.check.vector(self.check.name("col", key), self.col[key])

        def per_edge(argument: str, given: Tensors, real: bool = True) -> Vector | None:
            if key not in given:
                return None
            return self.check.parallel_to(col, self.check.name(argument, key), given[key], real)

        return Relation(
            source,
            target,
            Graph(rowptr, col, num_nodes[target]),
            self.num_neighbors[key],
            self._node_time(target) if target in self.node_time else None,
            per_edge("edge_time", self.edge_time),
            per_edge("edge_weight", self.edge_weight),
            per_edge("edge_order", self.edge_order, real=False),
        )

    def _node_time(self, key: str) -> Vector:
        return self.check.vector(self.check.name("node_time", key), self.node_time[key], real=True)

    def _seeds(self, key: str, values: Tensor, times: Tensors) -> Seeds:
        ids = self.check.seeds(self.check.name("seed", key), values)
        if not (self.node_time or self.edge_time):
            return Seeds(ids)
        name = self.check.name("seed_time", key)
        if key in times:
            given = self.check.moved(name, times[key].detach())
            return Seeds(ids, self.check.parallel_to(ids, name, given, real=True))
        if key in self.node_time and not times:
            return Seeds(ids, self._node_time(key), is_time_by_node=True)
        raise self.check.error(f"Seed time is needed to sample by time, but '{name}' is missing")
