"""The part of a loader whose seeds are nodes."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import NodeSamplerInput

from pyg_lib.loader._assembly import Graph
from pyg_lib.loader._checks import check_shape, check_times
from pyg_lib.loader._loader import Loader
from pyg_lib.loader._sample import Output
from pyg_lib.loader._sampler import Finish
from pyg_lib.loader._schema import PLAIN_NODES, Schema


class FromNodes(Loader):
    node_sampler: Any
    input_data: NodeSamplerInput

    @property
    def _graph_sampler(self) -> Any:
        return self.node_sampler

    def _start_ours(self, index: Tensor) -> Finish:
        return self._graph_sampler.start_from_nodes(self.input_data[index])

    def _sample(self, index: Tensor) -> Output:
        return self._graph_sampler.sample_from_nodes(self.input_data[index])

    def _label(self, batch: Graph, metadata: list[Any]) -> None:
        store = batch[self.input_data.input_type] if self._schema.is_typed else batch
        store["input_id"], store["seed_time"] = metadata[:2]
        store["batch_size"] = len(metadata[0])


def read_input_nodes(schema: Schema, given: Any, time: Tensor | None) -> tuple[str, int, Any]:
    """Their checked type and number, and the argument for PyG's loader."""
    op, node_type, nodes = schema.op, PLAIN_NODES, given
    if schema.is_typed:
        is_pair = isinstance(given, list | tuple) and len(given) == 2
        node_type, nodes = given if is_pair else (given, None)
        schema.check_node_type("'input_nodes'", node_type)
    count = schema.num_nodes[node_type]
    try:
        nodes = torch.arange(count) if nodes is None else torch.as_tensor(nodes)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{op}: 'input_nodes' must give ids or a mask, but it is {given!r:.80}: {error}"
        ) from None
    if nodes.dtype == torch.bool:
        check_shape(op, "a mask in 'input_nodes'", nodes, count)
        seeds = int(nodes.sum())
    else:
        check_shape(op, "'input_nodes'", nodes, "seeds")
        nodes = nodes if nodes.dtype.is_signed else nodes.long()  # Torch has few ops for those.
        schema.check_ids("each of 'input_nodes'", nodes, node_type)
        nodes, seeds = nodes.long(), len(nodes)
    if time is not None:
        check_times(op, "'input_time'", time, seeds)
    return node_type, seeds, (node_type, nodes) if schema.is_typed else nodes
