"""Neighbour sampling for a loader: the graph is checked once, and a batch comes in four buffers."""

import operator
from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._kernels.protocols.sampler import Started
from pyg_lib._kernels.types.sampling import Options, Rows
from pyg_lib.sampler._request import Request
from pyg_lib.sampler._types import EdgeType, key_of

__all__ = ["Batch", "Csc", "Pending", "PreparedGraph", "Rows"]


class Csc(NamedTuple):
    """One edge type: destination i has edges from `row[colptr[i]:colptr[i + 1]]`.

    Indices have any integer dtype, times and weights any real one. With times on the edges or on
    their sources, each destination's edges are stored in ascending time.
    """

    colptr: Tensor
    """[destinations + 1]."""
    row: Tensor
    """[E]."""
    fanouts: list[int]
    """For each hop. A negative number takes all edges."""
    time: Tensor | None = None
    """[E], in the order of `row`."""
    weight: Tensor | None = None
    """[E], in the order of `row`."""
    order: Tensor | None = None
    """[E], the id that a batch gives each edge. By default that is its position in `row`."""


class Batch(NamedTuple):
    """Contiguous int64 vectors on the graph's device, with the types end to end in its order.

    Padding follows the real rows of each type. Its node ids, subgraphs and edge ids are 0, and each
    of its edges leads from the last row of the source type to the last of the destination type.
    """

    node_ids: Tensor
    """Splits by `rows.nodes`. Each type's seeds come first, repeated ones too."""
    subgraphs: Tensor | None
    """With `disjoint`, the number of each node's seed, counted through all seeds as given."""
    edge_index: Tensor
    """Splits by twice `rows.edges`. Each part, viewed as [2, E], has positions among the nodes of
    the source type and then among those of the destination type."""
    edge_ids: Tensor
    """Splits by `rows.edges`."""
    rows: Rows
    """With the padding."""
    nodes_per_hop: list[list[int]]
    """For each node type, the number of seeds and then of each hop's new nodes. No padding."""
    edges_per_hop: list[list[int]]
    """For each edge type, the number of each hop's edges. No padding."""


class PreparedGraph:
    """A graph with its fan-outs and options. A plain graph has one node type and one edge type.

    It keeps the given tensors, which all lie on one device and must not change. It samples as
    `hetero_neighbor_sample` does with `csc=True`, and takes its options.

    Args:
        op: The name that errors give.
        num_nodes: Of every node type. Batches list the types in this order.
        edges: Of every edge type, likewise.
        node_time: [nodes] for any of the node types.
    """

    def __init__(
        self,
        op: str,
        num_nodes: dict[str, int],
        edges: dict[EdgeType, Csc],
        node_time: dict[str, Tensor] | None = None,
        *,
        replace: bool = False,
        directed: bool = True,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
    ) -> None:
        def column(field: str) -> dict[str, Any]:
            values = {key_of(key): getattr(csc, field) for key, csc in edges.items()}
            return {key: value for key, value in values.items() if value is not None}

        self._request = Request.typed(
            op, list(num_nodes), list(edges), column("colptr"), column("row"), {},
            column("fanouts"), node_time, column("time"), None, column("weight"),
            *Options(True, replace, directed, disjoint, temporal_strategy),
        )  # fmt: skip
        self._request.edge_order = column("order")
        graph = self._request.graph(num_nodes)
        self._prepared = kernels_on(graph.device).sampler.prepare(graph)
        numbers = {node_type: number for number, node_type in enumerate(num_nodes)}
        self._ends = [(numbers[src], numbers[dst]) for src, _, dst in edges]

    def start(
        self, seeds: dict[str, Tensor], seed_times: dict[str, Tensor] | None, key: int
    ) -> "Pending":
        """Queues a sample on the current stream. Any number of them may be under way.

        It does not wait for the GPU. On the CPU, in pure torch and with `directed=False` it takes
        the whole sample, and raises what `finish` would. The arguments must not change until then.

        Args:
            seeds: Vectors of ids for any of the node types, on the CPU or the graph's device.
            seed_times: Likewise a time for each seed. By default that is its `node_time`.
            key: In [0, 2**63). It alone decides the draws: torch's generator stays as it is.
        """
        checked = self._request.seeds(seeds, seed_times or {})
        return Pending(self._prepared.start(checked, key), self._ends)


class Pending:
    """A sample under way. Dropping it unfinished is safe, and frees its memory."""

    def __init__(self, started: Started, ends: list[tuple[int, int]]) -> None:
        self._started, self._ends = started, ends

    def finish(self, room: Rows | None = None) -> Batch | None:
        """Waits for this sample's counts alone, and queues the writing of its batch.

        The batch is allocated and written on the current stream, which need not be that of `start`.
        This may be called again, as after a `room` that was too small. A sample that is
        far larger than all before it outgrows its memory on the GPU, and is taken again here.

        Args:
            room: The rows to pad each type to.

        Returns:
            The batch, or `None` if it does not fit `room`: a type has more rows than that, or a
            padding edge finds no padding row in one of its node types.

        Raises:
            RuntimeError: For a bad id, offset, time or weight that the sample has met.
        """
        nodes, edges = self._started.counts()
        real = Rows(list(map(sum, nodes)), list(map(sum, edges)))
        if room is not None and not self._fits(real, room):
            return None
        rows = room or real
        return Batch(*self._started.join(rows), rows, nodes, edges)

    def _fits(self, real: Rows, room: Rows) -> bool:
        if list(map(len, room)) != list(map(len, real)):
            raise ValueError(f"'room' must have a size for each type of {real}, but it is {room}")
        nodes, edges = (list(map(operator.sub, *two)) for two in zip(room, real, strict=True))
        if min(nodes + edges, default=0) < 0:
            return False
        return all(nodes) or all(
            nodes[src] and nodes[dst]
            for (src, dst), padding in zip(self._ends, edges, strict=True)
            if padding
        )
