"""Neighbour sampling for a loader: the graph is checked once, and a batch comes in four buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._kernels.types.sampling import Options, Sample
from pyg_lib.sampler._request import Request
from pyg_lib.sampler._types import EdgeType, key_of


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


class Rows(NamedTuple):
    """A number of rows for each node type and each edge type, in the graph's order."""

    nodes: list[int]
    edges: list[int]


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
        self._op, self._num_nodes, self._edges, self._node_time = op, num_nodes, edges, node_time
        self._options = Options(True, replace, directed, disjoint, temporal_strategy)
        self._request({}, None).checked()

    def start(
        self, seeds: dict[str, Tensor], seed_times: dict[str, Tensor] | None, key: int
    ) -> "Pending":
        """Queues a sample on the current stream. Any number of them may be under way.

        It waits for the GPU only where the fan-outs leave a hop without a modest bound, as -1 does,
        and with `directed=False`. On the CPU it takes the whole sample.

        Args:
            seeds: Vectors of ids for any of the node types, on the CPU or the graph's device.
            seed_times: Likewise a time for each seed. By default that is its `node_time`.
            key: In [0, 2**63). It alone decides the draws: torch's generator stays as it is.
        """
        request = self._request(seeds, seed_times)
        device = request.check.device
        with _seeded(device, key):
            sample = kernels_on(device).sampler.neighbor_sample(*request.checked(), self._options)
        return Pending(self, sample, device)

    def _request(self, seeds: dict[str, Tensor], seed_times: dict[str, Tensor] | None) -> Request:
        def column(field: str) -> dict:
            values = {key_of(key): getattr(csc, field) for key, csc in self._edges.items()}
            return {key: value for key, value in values.items() if value is not None}

        return Request.typed(
            self._op, list(self._num_nodes), list(self._edges), column("colptr"), column("row"),
            seeds, column("fanouts"), self._node_time, column("time"), seed_times,
            column("weight"), *self._options,
        )  # fmt: skip


class Pending:
    """A sample under way. Dropping it unfinished is safe, and frees its memory."""

    def __init__(self, graph: PreparedGraph, sample: Sample, device: torch.device) -> None:
        self._graph, self._sample, self._device = graph, sample, device

    def finish(self, room: Rows | None = None) -> Batch | None:
        """Waits for this sample's counts alone, and queues the writing of its batch.

        The batch is allocated and written on the current stream, which need not be that of `start`.
        This may be called again, as after a `room` that was too small.

        Args:
            room: The rows to pad each type to.

        Returns:
            The batch, or `None` if it does not fit `room`: a type has more rows than that, or a
            padding edge finds no padding row in one of its node types.

        Raises:
            RuntimeError: For a bad id, offset, time or weight that the sample has met.
        """
        graph, sample = self._graph, self._sample
        nodes = [sample.nodes[key] for key in graph._num_nodes]
        edges = list(sample.edges.values())
        real = Rows([len(each) for each in nodes], [len(each.ids) for each in edges])
        rows = room or real
        last = {key: size - 1 for key, size in zip(graph._num_nodes, rows.nodes, strict=True)}
        count = dict(zip(graph._num_nodes, real.nodes, strict=True))
        if any(have > size for have, size in zip(chain(*real), chain(*rows), strict=True)):
            return None

        def padded(values: Tensor, size: int, value: int = 0) -> Tensor:
            return torch.nn.functional.pad(values, (0, size - len(values)), value=value)

        def joined(parts: list[Tensor]) -> Tensor:
            return torch.cat([torch.empty(0, dtype=torch.int64, device=self._device), *parts])

        index, ids = [], []
        for ((src, _, dst), csc), part, size in zip(
            graph._edges.items(), edges, rows.edges, strict=True
        ):
            if len(part.ids) < size and (count[src] > last[src] or count[dst] > last[dst]):
                return None
            index += [padded(part.target, size, last[src]), padded(part.source, size, last[dst])]
            ids.append(padded(part.ids if csc.order is None else csc.order[part.ids].long(), size))

        def column(at: int) -> Tensor:
            parts = [each[:, at] for each in nodes] if graph._options.disjoint else nodes
            return joined([padded(*each) for each in zip(parts, rows.nodes, strict=True)])

        return Batch(
            column(1), column(0) if graph._options.disjoint else None, joined(index), joined(ids),
            rows, [sample.nodes_per_hop[key] for key in graph._num_nodes],
            [each.per_hop for each in edges],
        )  # fmt: skip


@contextmanager
def _seeded(device: torch.device, key: int) -> Iterator[None]:
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    state = generator.get_state()
    generator.manual_seed(key)
    try:
        yield
    finally:
        generator.set_state(state)
