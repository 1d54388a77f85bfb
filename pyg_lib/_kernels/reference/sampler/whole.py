"""A prepared graph for any sampler that cannot be queued: starting a sample takes all of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from pyg_lib._kernels.types.sampling import Counts, Joined, Rows, Sample, Seeds, TypedGraph


@dataclass
class WholeSamples:
    graph: TypedGraph
    sample: Callable[[TypedGraph, dict[str, Seeds], int], Sample]

    def start(self, seeds: dict[str, Seeds], key: int) -> "WholeSample":
        return WholeSample(self.graph, self.sample(self.graph, seeds, key))


@dataclass
class WholeSample:
    graph: TypedGraph
    sample: Sample

    def counts(self) -> Counts:
        return Counts(
            [self.sample.nodes_per_hop[key] for key in self.graph.num_nodes],
            [part.per_hop for part in self.sample.edges.values()],
        )

    def join(self, rows: Rows) -> Joined:
        sizes = dict(zip(self.graph.num_nodes, rows.nodes, strict=True))
        index, ids = [], []
        for relation, edges, size in zip(
            self.graph.relations.values(), self.sample.edges.values(), rows.edges, strict=True
        ):
            index.append(_padded(edges.target, size, sizes[relation.target] - 1))
            index.append(_padded(edges.source, size, sizes[relation.source] - 1))
            order = relation.order
            ids.append(_padded(edges.ids if order is None else order.values[edges.ids], size))

        def column(read: Callable[[Tensor], Tensor]) -> Tensor:
            return self._cat(_padded(read(self.sample.nodes[key]), sizes[key]) for key in sizes)

        if self.graph.options.disjoint:
            node_ids, subgraphs = column(lambda rows: rows[:, 1]), column(lambda rows: rows[:, 0])
        else:
            node_ids, subgraphs = column(lambda ids: ids), None
        return Joined(node_ids, subgraphs, self._cat(index), self._cat(ids))

    def _cat(self, parts: Iterable[list[Tensor]]) -> Tensor:
        return torch.cat(
            [torch.empty(0, dtype=torch.int64, device=self.graph.device), *chain(*parts)]
        )


def _padded(values: Tensor, size: int, padding: int = 0) -> list[Tensor]:
    missing = size - values.numel()
    return [values, values.new_full((missing,), padding)] if missing else [values]
