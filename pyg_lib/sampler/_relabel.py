"""The ops with which `torch_geometric.distributed` numbers the hops that it has merged."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._kernels.types.graph import first_outside
from pyg_lib._kernels.types.sampling import count_subgraphs
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments, device_of, id_limit, result_dtype
from pyg_lib.sampler._request import Tensors
from pyg_lib.sampler._types import EdgeType, Ends, ends_by_key, with_ends

_FOUND, _COUNTS = "sampled_nodes_with_duplicates", "num_sampled_neighbors_per_node"
_Step = tuple[int, str]  # A hop and a relation.


@dataclass
class _Relabeling:
    """A call in typed form. `counts[key][hop][j]` edges leave the j-th node that a hop expands."""

    op: str
    hetero: bool
    node_types: list[str]
    edge_types: Ends
    seed: Tensors
    found: Tensors
    counts: dict[str, list[list[int]]]
    num_nodes: dict[str, int]
    batch: Tensors
    csc: bool
    disjoint: bool

    def __post_init__(self) -> None:
        self.indices = [*self.found.values(), *self.seed.values()]
        self.check = Arguments(self.op, device_of(self.indices), self.hetero)

    def run(self) -> tuple[Tensors, Tensors]:
        self._check_keys()
        numbered = {node_type: self._number(node_type) for node_type in self.node_types}
        sizes = self._sizes()
        sources = self._sources({key: count for key, (_, count) in numbered.items()})
        targets: dict[_Step, Tensor] = {}
        for node_type, (positions, _) in numbered.items():
            shares = sizes[node_type]
            targets.update(zip(shares, positions.split(list(shares.values())), strict=True))
        dtype = result_dtype(*self.indices)

        def joined(parts: dict[_Step, Tensor]) -> Tensors:
            results = {}
            for key in self.edge_types:
                hops = [parts[hop, key] for hop in range(len(self.counts[key]))]
                whole = torch.cat([self.check.integers([]), *hops])
                if dtype != torch.int64 and len(whole) > 0:
                    self.check.numbering(int(whole.max()) + 1, dtype)
                results[key] = whole.to(dtype)
            return results

        row, col = joined(sources), joined(targets)
        return (col, row) if self.csc else (row, col)

    def _check_keys(self) -> None:
        self.check.has_keys(_COUNTS, self.counts, self.edge_types, "edge type")
        self.check.has_keys(_FOUND, self.found, self.node_types, "node type")
        self.check.has_keys("num_nodes", self.num_nodes, self.node_types, "node type")
        self.check.known_seeds(self.seed, self.node_types)
        self.check.one_length(_COUNTS, {key: self.counts[key] for key in self.edge_types})

    def _steps(self) -> Iterator[tuple[_Step, str, str, list[int]]]:
        """Each step in turn, the type that it expands, the one that it finds, and its counts."""
        for hop in range(max((len(self.counts[key]) for key in self.edge_types), default=0)):
            for key, ends in self.edge_types.items():
                source, target = reversed(ends) if self.csc else ends
                yield (hop, key), source, target, self.counts[key][hop]

    def _sizes(self) -> dict[str, dict[_Step, int]]:
        """For each type, how many of its nodes each step found."""
        check = self.check
        sizes: dict[str, dict[_Step, int]] = {key: {} for key in self.node_types}
        for step, _, target, counts in self._steps():
            most = len(self.found[target])
            if (bad := first_outside(check.integers(counts), most + 1)) is not None:
                raise check.error(
                    f"'{check.name(_COUNTS, step[1])}' must hold counts from 0 to the length of "
                    f"'{check.name(_FOUND, target)}' ({most}), but it holds {bad}"
                )
            sizes[target][step] = sum(counts)
        for key, shares in sizes.items():
            if (total := sum(shares.values())) != len(self.found[key]):
                raise check.error(
                    f"'{check.name(_COUNTS)}' must add up to the length of "
                    f"'{check.name(_FOUND, key)}' ({len(self.found[key])}), but it adds up to "
                    f"{total}"
                )
        return sizes

    def _sources(self, num_sampled: dict[str, int]) -> dict[_Step, Tensor]:
        """By step, the position of each edge's expanded node."""
        sources = {}
        firsts: Counter[tuple[int, str]] = Counter()  # What a hop expands of a type starts here.
        for (hop, key), source, _, counts in self._steps():
            first = firsts[hop, source]
            rows = sources[hop, key] = first + torch.repeat_interleave(self.check.integers(counts))
            if len(rows) > 0 and (last := int(rows[-1])) >= num_sampled[source]:
                raise self.check.error(
                    f"'{self.check.name(_COUNTS, key)}' must give edges only to the "
                    f"{num_sampled[source]} sampled nodes, but it gives some to node {last}"
                )
            firsts[hop + 1, source] = max(firsts[hop + 1, source], first + len(counts))
        return sources

    def _number(self, node_type: str) -> tuple[Tensor, int]:
        """The position of each found node of a type, and how many the type has with its seeds."""
        check, subgraphs = self.check, count_subgraphs(self.seed, self.disjoint)
        limit = min(self.num_nodes[node_type], id_limit(subgraphs))
        given = self.seed.get(node_type, check.integers([]))
        seeds = check.seeds(check.name("seed", node_type), given).node_ids(limit)
        found = check.vector(check.name(_FOUND, node_type), self.found[node_type])
        keys = found.node_ids(limit)
        if self.disjoint:
            name = check.name("batch", node_type)
            if node_type not in self.batch:
                raise check.error(f"'disjoint' needs '{name}', but it is missing")
            batch = check.parallel_to(found, name, self.batch[node_type])
            if (bad := first_outside(batch.values.long(), subgraphs)) is not None:
                raise batch.error(f"must hold subgraphs in [0, {subgraphs}), but it holds {bad}")
            earlier = takewhile(node_type.__ne__, self.seed)
            first = sum(self.seed[key].numel() for key in earlier)
            seeds = seeds * subgraphs + torch.arange(first, first + len(seeds), device=check.device)
            keys = keys * subgraphs + batch.values
        positions: Tensor = kernels_on(check.device).sampler.number_keys(seeds, keys)
        return positions, max(len(seeds), int(positions.max()) + 1 if len(positions) else 0)


def _kernel(
    seed: Tensor,
    found: Tensor,
    counts: list[int],
    num_nodes: int,
    batch: Tensor | None = None,
    csc: bool = False,
    disjoint: bool = False,
) -> tuple[Tensor, Tensor]:
    row, col = _Relabeling(
        "relabel_neighborhood", False, [""], {"": ("", "")}, {"": seed}, {"": found},
        {"": [counts]}, {"": num_nodes}, {} if batch is None else {"": batch}, csc, disjoint,
    ).run()  # fmt: skip
    return row[""], col[""]


def _shape(seed: Tensor, found: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    row = found.new_empty(found.shape, dtype=result_dtype(seed, found))
    return row, torch.empty_like(row)


def _hetero_kernel(
    node_types: list[str],
    edge_types: list[EdgeType],
    seed: Tensors,
    found: Tensors,
    counts: dict[str, list[list[int]]],
    num_nodes: dict[str, int],
    batch: Tensors | None = None,
    csc: bool = False,
    disjoint: bool = False,
) -> tuple[Tensors, Tensors]:
    op = "hetero_relabel_neighborhood"
    ends = ends_by_key(op, edge_types)
    return _Relabeling(
        op, True, with_ends(node_types, ends), ends, seed, found, counts, num_nodes, batch or {},
        csc, disjoint,
    ).run()  # fmt: skip


define_opaque(
    f"relabel_neighborhood(Tensor seed, Tensor {_FOUND}, int[] {_COUNTS}, int num_nodes,"
    " Tensor? batch=None, bool csc=False, bool disjoint=False) -> (Tensor, Tensor)",
    _kernel,
    _shape,
)
define_opaque(
    "hetero_relabel_neighborhood(str[] node_types, (str, str, str)[] edge_types,"
    f" Dict(str, Tensor) seed_dict, Dict(str, Tensor) {_FOUND}_dict,"
    f" Dict(str, int[][]) {_COUNTS}_dict, Dict(str, int) num_nodes_dict,"
    " Dict(str, Tensor)? batch_dict=None, bool csc=False, bool disjoint=False)"
    " -> (Dict(str, Tensor), Dict(str, Tensor))",
    _hetero_kernel,
)
