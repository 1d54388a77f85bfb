"""`NeighborLoader`."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as stock
from torch_geometric.sampler import BaseSampler
from torch_geometric.sampler.base import SubgraphType

from pyg_lib.loader._nodes import FromNodes, read_input_nodes
from pyg_lib.loader._placement import Placement
from pyg_lib.loader._sampler import FanOuts, NeighborSampler, sampler_for
from pyg_lib.loader._schema import Source, schema_of

_OP = "NeighborLoader"


class NeighborLoader(FromNodes, stock.NeighborLoader):
    """Yields the sampled neighbourhoods of batches of nodes, with their attributes.

    It takes the arguments of PyG's `NeighborLoader` and yields the same batches. Besides:

    Args:
        device: Where batches arrive. The graph and its attributes are kept there as far as they
            fit, and a GPU prepares the next batches on a stream of its own. By default it is the
            GPU that holds the edges, if any.
        keep_on_host: Names of attributes that are not copied to the GPU even if they fit. With
            `"edge_index"`, the CPU samples.
        pad: Pads each type to a fixed number of rows. `pad_node_mask` and `pad_edge_mask` are true
            for the real ones. A batch that does not fit comes whole, without padding.
        distributed: Gives each rank of the process group its share of the seeds, and all the same
            number of batches.

    Raises:
        TypeError, ValueError: For a bad argument, or an id beyond its node type.

    Examples:
        >>> from torch_geometric.data import Data
        >>> data = Data(x=torch.eye(3), edge_index=torch.tensor([[1, 2], [0, 1]]))
        >>> next(iter(NeighborLoader(data, [5, 5], batch_size=1))).n_id
        tensor([0, 1, 2])
    """

    def __init__(
        self,
        data: Source,
        num_neighbors: FanOuts,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
        device: torch.device | str | int | None = None,
        keep_on_host: Collection[str] = (),
        pad: bool = False,
        distributed: bool = False,
        **kwargs: Any,
    ) -> None:
        schema = schema_of(_OP, data)
        placement = Placement.of(_OP, data, device, keep_on_host)
        node_type, seeds, input_nodes = read_input_nodes(schema, input_nodes, input_time)
        if input_time is not None and time_attr is None:
            raise ValueError(f"{_OP}: 'input_time' is set, but 'time_attr' is not set")
        sampler = sampler_for(
            data, schema, placement, neighbor_sampler, num_neighbors=num_neighbors,
            subgraph_type=subgraph_type, directed=directed, time_attr=time_attr,
            weight_attr=weight_attr, is_sorted=is_sorted, replace=replace, disjoint=disjoint,
            temporal_strategy=temporal_strategy,
        )  # fmt: skip
        is_temporal = isinstance(sampler, NeighborSampler) and sampler.is_temporal
        if is_temporal and input_time is None and node_type not in sampler.node_time:
            raise ValueError(
                f"{_OP}: sampling by time needs 'input_time' or a time on the seeds' own nodes, "
                "but there is neither"
            )
        options = kwargs | {
            "data": data, "num_neighbors": num_neighbors, "neighbor_sampler": sampler,
            "input_nodes": input_nodes, "input_time": input_time, "time_attr": time_attr,
            "transform": transform, "transform_sampler_output": transform_sampler_output,
            "filter_per_worker": filter_per_worker,
        }  # fmt: skip
        super().__init__(schema, placement, sampler, seeds, pad, distributed, options)
