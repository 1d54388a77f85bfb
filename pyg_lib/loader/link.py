"""`LinkNeighborLoader`."""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as stock
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from pyg_lib.loader import _adjacency as adjacency
from pyg_lib.loader._assembly import Graph
from pyg_lib.loader._checks import check_shape, check_times, check_weights
from pyg_lib.loader._loader import Loader
from pyg_lib.loader._placement import Placement
from pyg_lib.loader._sample import Output
from pyg_lib.loader._sampler import FanOuts, Finish, NeighborSampler, sampler_for
from pyg_lib.loader._schema import PLAIN_EDGES, Schema, Source, edge_stores, schema_of
from pyg_lib.sampler._types import EdgeType

_OP = "LinkNeighborLoader"


class LinkNeighborLoader(Loader, stock.LinkNeighborLoader):
    """Yields the sampled neighbourhoods of both ends of batches of links, and of their negatives.

    It takes the arguments of PyG's `LinkNeighborLoader` and yields the same batches. `device`,
    `keep_on_host`, `pad` and `distributed` are those of our `NeighborLoader`.

    Raises:
        TypeError, ValueError: For a bad argument, or an id beyond its node type.

    Examples:
        >>> from torch_geometric.data import Data
        >>> data = Data(x=torch.eye(3), edge_index=torch.tensor([[1, 2], [0, 1]]))
        >>> next(iter(LinkNeighborLoader(data, [5], neg_sampling="binary"))).edge_label
        tensor([1., 0.])
    """

    link_sampler: Any
    input_data: EdgeSamplerInput
    neg_sampling: NegativeSampling | None

    def __init__(
        self,
        data: Source,
        num_neighbors: FanOuts,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | str | dict[str, Any] | None = None,
        neg_sampling_ratio: float | None = None,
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
        edge_type, links = _read_links(schema, data, edge_label_index)
        count = links.shape[1]
        if (edge_label_time is None) != (time_attr is None):
            names = ["'edge_label_time'", "'time_attr'"]
            given, missing = names if time_attr is None else names[::-1]
            raise ValueError(f"{_OP}: {given} is set, but {missing} is not set")
        if edge_label_time is not None:
            check_times(_OP, "'edge_label_time'", edge_label_time, count)
        if edge_label is not None:
            check_shape(
                _OP, "'edge_label'", edge_label, count, *getattr(edge_label, "shape", ())[1:]
            )
        wanted = ("binary", neg_sampling_ratio) if neg_sampling_ratio else neg_sampling
        negatives = _read_negatives(schema, edge_type, wanted)
        sampler = sampler_for(
            data, schema, placement, neighbor_sampler, num_neighbors=num_neighbors,
            subgraph_type=subgraph_type, directed=directed, time_attr=time_attr,
            weight_attr=weight_attr, is_sorted=is_sorted, replace=replace, disjoint=disjoint,
            temporal_strategy=temporal_strategy,
        )  # fmt: skip
        if isinstance(sampler, NeighborSampler):
            negatives = sampler.prepare_negatives(negatives, edge_type)
        options = kwargs | {
            "data": data, "num_neighbors": num_neighbors, "neighbor_sampler": sampler,
            "edge_label_index": (edge_type, links) if schema.is_typed else links,
            "edge_label": edge_label, "edge_label_time": edge_label_time, "time_attr": time_attr,
            "neg_sampling": negatives, "transform": transform,
            "transform_sampler_output": transform_sampler_output,
            "filter_per_worker": filter_per_worker,
        }  # fmt: skip
        super().__init__(schema, placement, sampler, count, pad, distributed, options)

    @property
    def _graph_sampler(self) -> Any:
        return self.link_sampler

    def _start_ours(self, index: Tensor) -> Finish:
        return self._graph_sampler.start_from_edges(self.input_data[index], self.neg_sampling)

    def _sample(self, index: Tensor) -> Output:
        inputs = self.input_data[index]
        return self._graph_sampler.sample_from_edges(inputs, neg_sampling=self.neg_sampling)

    def _label(self, batch: Graph, metadata: list[Any]) -> None:
        key = self.input_data.input_type
        links, source, destination = (
            (batch[key], batch[key[0]], batch[key[2]]) if self._schema.is_typed else [batch] * 3
        )
        links["input_id"] = metadata[0]
        if self.neg_sampling is None or self.neg_sampling.is_binary():
            links["edge_label_index"], links["edge_label"], links["edge_label_time"] = metadata[1:4]
        else:
            links["edge_label_index"] = links["edge_label_time"] = None  # The graph's own.
            source["src_index"] = metadata[1]
            destination["dst_pos_index"], destination["dst_neg_index"] = metadata[2:4]
            source["seed_time"] = destination["seed_time"] = metadata[4]


def _read_links(schema: Schema, data: Source, given: Any) -> tuple[EdgeType, Tensor]:
    edge_type, links = PLAIN_EDGES, given
    if schema.is_typed:
        is_sequence = isinstance(given, list | tuple) and len(given) > 0
        if not (is_sequence and (isinstance(given[0], str) or len(given) == 2)):
            raise TypeError(
                f"{_OP}: 'edge_label_index' must be an edge type, or a pair of one and its links, "
                f"but it is {given!r}"
            )
        edge_type, links = (given, None) if isinstance(given[0], str) else given
        if isinstance(data, Graph):
            edge_type = data._to_canonical(*edge_type)
        if not isinstance(edge_type, list | tuple) or len(edge_type) != 3:
            raise ValueError(f"{_OP}: 'edge_label_index' must name an edge type, not {edge_type!r}")
        edge_type = edge_type[0], edge_type[1], edge_type[2]
        for node_type in edge_type[::2]:
            schema.check_node_type("each end of 'edge_label_index'", node_type)
    if links is None:
        links = _all_links(schema, data, edge_type)
    check_shape(_OP, "'edge_label_index'", links, 2, "links")
    ends = adjacency.ends_of("edge_index", links)
    schema.check_ends("'edge_label_index'", ends, edge_type)
    return edge_type, torch.stack(ends).cpu().long()


def _all_links(schema: Schema, data: Source, edge_type: EdgeType) -> Tensor:
    if edge_type not in schema.edge_types or schema.num_edges.get(edge_type) == 0:
        raise ValueError(
            f"{_OP}: 'edge_label_index' must have links, since the graph has no "
            f"{schema.of_type('edge_index', edge_type)} to take them from"
        )
    if not isinstance(data, Graph):
        rows, columns, _ = data[1].coo([edge_type] if schema.is_typed else None)
        return torch.stack(
            [rows[edge_type], columns[edge_type]] if schema.is_typed else [rows, columns]
        )
    store = edge_stores(data)[edge_type]
    name = "edge_index" if "edge_index" in store else str(adjacency.name_in(store))
    return torch.stack(adjacency.ends_of(name, store[name]))


def _read_negatives(schema: Schema, edge_type: EdgeType, given: Any) -> NegativeSampling | None:
    try:
        negatives = NegativeSampling.cast(given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{_OP}: 'neg_sampling' is {given!r}: {error}") from None
    if negatives is not None and not math.isfinite(negatives.amount):
        raise ValueError(
            f"{_OP}: the amount of negatives must be finite, but it is {negatives.amount}"
        )
    for name, node_type in ("src_weight", edge_type[0]), ("dst_weight", edge_type[2]):
        if (weights := getattr(negatives, name, None)) is not None:
            check_weights(_OP, f"{name!r} of 'neg_sampling'", weights, schema.num_nodes[node_type])
            if not weights.any():
                raise ValueError(f"{_OP}: {name!r} of 'neg_sampling' must not be all 0, but it is")
    return negatives
