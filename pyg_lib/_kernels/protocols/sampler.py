"""Sampling, and the tables of the hash maps. Results are int64. Graphs are checked when read."""

from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.graph import Graph, Vector
from pyg_lib._kernels.types.sampling import (
    Counts,
    Joined,
    Options,
    Relation,
    Rows,
    Sample,
    Seeds,
    TypedGraph,
)


class Started(Protocol):
    """A sample under way."""

    def counts(self) -> Counts:
        """Waits for it, and raises what it has met."""

    def join(self, rows: Rows) -> Joined:
        """After `counts`: the sample, padded to `rows` that hold it."""


class Prepared(Protocol):
    def start(self, seeds: dict[str, Seeds], key: int) -> Started:
        """Queues `neighbor_sample`."""


class Sampler(Protocol):
    """`bounds` holds the latest time that each subgraph may see, as `times.join` gives it."""

    def neighbor_sample(
        self, graph: TypedGraph, seeds: dict[str, Seeds], key: int | None = None
    ) -> Sample:
        """All hops. With a `key` to decide the draws, torch's generator stays as it is."""

    def prepare(self, graph: TypedGraph) -> Prepared:
        """For any number of samples, on any stream."""

    def expand_seeds(
        self, seeds: Tensor, bounds: Tensor | None, relation: Relation, options: Options
    ) -> tuple[Tensor, ...]:
        """One hop, not numbered: the offsets of each seed's edges, their targets and their ids."""

    def number_keys(self, seeds: Tensor, keys: Tensor) -> Tensor:
        """Each key's position, where the seeds come first and new keys follow as they appear."""

    def take_ranges(self, values: Tensor, start: Tensor, count: Tensor) -> Tensor:
        """Each ``values[start:start + count]``, end to end."""

    def edge_sample(
        self, rowptr: Vector, num_edges: int, nodes: Tensor, count: int, factor: float
    ) -> Tensor:
        """Distinct edges of each node: `count`, or below 1 a share of `factor`."""

    def random_walk(
        self, graph: Graph, seeds: Vector, walk_length: int, p: float, q: float
    ) -> Tensor:
        """[seeds, walk_length + 1]."""


class Table(Protocol):
    """A table is an int64 tensor, which every backend of its device can search.

    The CPU's is a vector of hashed slots, each a key and its position plus one. The reference's is
    a matrix with the sorted keys in one row and their positions below.
    """

    def build(self, keys: Tensor) -> tuple[Tensor, int | None]:
        """The table, and a key that repeats."""

    def search(self, table: Tensor, query: Tensor) -> Tensor:
        """Each query's position among the keys, or -1."""
