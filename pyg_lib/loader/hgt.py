"""`HGTLoader`, which samples as Hu et al. (2020) do for the Heterogeneous Graph Transformer."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, NodeSamplerInput

from pyg_lib.loader._checks import as_counts
from pyg_lib.loader._nodes import FromNodes, read_input_nodes
from pyg_lib.loader._placement import Placement
from pyg_lib.loader._sample import Sample, to_output
from pyg_lib.loader._sampler import start, unpadded
from pyg_lib.loader._schema import Schema, Source, schema_of
from pyg_lib.loader._topology import Topology, topology_of
from pyg_lib.sampler._prepared import PreparedGraph

_OP = "HGTLoader"
_MOST_NEIGHBORS = 50  # Of a node in one edge type. Of more, so many are drawn, as in PyG.


class HGTLoader(FromNodes, NodeLoader):
    """Yields batches that have a set number of nodes of each type, and the edges among them.

    In each hop, every node of the batch shares a weight of 1 among its neighbours in each edge
    type. New nodes are drawn in proportion to the square of their weights.

    It takes the arguments of PyG's `HGTLoader`, needs no torch-sparse, and samples on the CPU.
    `device`, `keep_on_host`, `pad` and `distributed` are those of our `NeighborLoader`.

    Args:
        num_samples: The new nodes of each hop: one list for all node types, or a dict of them.

    Raises:
        TypeError, ValueError: For a bad argument, or an id beyond its node type.

    Examples:
        >>> from torch_geometric.data import HeteroData
        >>> data = HeteroData(user={"x": torch.eye(1)}, item={"x": torch.eye(3)})
        >>> data["item", "sold_to", "user"].edge_index = torch.tensor([[0, 1, 2], [0, 0, 0]])
        >>> batch = next(iter(HGTLoader(data, num_samples=[2], input_nodes="user")))
        >>> batch["user"].num_nodes, batch["item"].num_nodes, batch.num_edges
        (1, 2, 2)
    """

    def __init__(
        self,
        data: Source,
        num_samples: list[int] | dict[str, list[int]],
        input_nodes: str | tuple[str, Tensor | None],
        is_sorted: bool = False,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        filter_per_worker: bool | None = None,
        *,
        device: torch.device | str | int | None = None,
        keep_on_host: Collection[str] = (),
        pad: bool = False,
        distributed: bool = False,
        **kwargs: Any,
    ) -> None:
        schema = schema_of(_OP, data)
        if not schema.is_typed:
            raise TypeError(f"{_OP}: 'data' must have node types, as a HeteroData, but it has none")
        placement = Placement.of(_OP, data, device, keep_on_host)
        _, seeds, input_nodes = read_input_nodes(schema, input_nodes, None)
        hops = _read_hops(schema, num_samples)
        topology = topology_of(data, schema, Placement(None), is_sorted=is_sorted)
        sampler = _BudgetSampler(schema, topology, hops)
        options = kwargs | {
            "data": data, "node_sampler": sampler, "input_nodes": input_nodes,
            "transform": transform, "transform_sampler_output": transform_sampler_output,
            "filter_per_worker": filter_per_worker,
        }  # fmt: skip
        super().__init__(schema, placement, sampler, seeds, pad, distributed, options)


class _BudgetSampler(BaseSampler):
    def __init__(self, schema: Schema, topology: Topology, hops: list[dict[str, int]]) -> None:
        self._schema, self._hops = schema, hops
        edges = {
            key: csc._replace(fanouts=[_MOST_NEIGHBORS]) for key, csc in topology.edges.items()
        }
        self._graph = PreparedGraph(schema.op, schema.num_nodes, edges)

    def sample_from_nodes(self, inputs: NodeSamplerInput) -> HeteroSamplerOutput:
        nodes = dict.fromkeys(self._schema.num_nodes, inputs.node[:0])
        nodes[inputs.input_type] = inputs.node
        for counts in self._hops:
            around = self._around(nodes)
            weights = {key: torch.zeros(len(ids)) for key, ids in around.node.items()}
            for edge_type, col in around.col.items():
                share = col.bincount().reciprocal()[col]
                weights[edge_type[0]].index_add_(0, around.row[edge_type], share)
            for key, known in nodes.items():
                new, weight = around.node[key][len(known) :], weights[key][len(known) :]
                if len(new) > counts[key]:  # The first to ring, of clocks with these rates.
                    times = torch.empty_like(weight).exponential_() / weight.square()
                    new = new[times.topk(counts[key], largest=False).indices]
                nodes[key] = torch.cat([known, new])

        around = self._around(nodes)
        inside = {key: row < len(nodes[key[0]]) for key, row in around.row.items()}
        row, col, edge = (
            {key: values[inside[key]] for key, values in each.items()}
            for each in (around.row, around.col, around.edge)
        )
        return HeteroSamplerOutput(nodes, row, col, edge, metadata=(inputs.input_id, inputs.time))

    def sample_from_edges(self, *arguments: Any, **options: Any) -> HeteroSamplerOutput:
        raise NotImplementedError(f"{_OP}: the seeds must be nodes, but they are links")

    def _around(self, nodes: dict[str, Tensor]) -> HeteroSamplerOutput:
        """One hop. The given nodes come first in it."""
        batch = unpadded(start(self._graph, nodes))
        return to_output(Sample(batch, batch.rows, None), self._schema)


def _read_hops(schema: Schema, given: Any) -> list[dict[str, int]]:
    lists = given if isinstance(given, dict) else dict.fromkeys(schema.num_nodes, given)
    lists = {key: as_counts(_OP, "num_samples", each) for key, each in lists.items()}
    if (
        lists.keys() != schema.num_nodes.keys()
        or len(set(map(len, lists.values()))) > 1
        or any(count < 0 for each in lists.values() for count in each)
    ):
        raise ValueError(
            f"{_OP}: 'num_samples' must have a count of 0 or more for each hop and each of the "
            f"node types {list(schema.num_nodes)}, but it is {given!r}"
        )
    hops = zip(*lists.values(), strict=True)
    return [dict(zip(lists, hop, strict=True)) for hop in hops]
