"""PyG's `NeighborSampler` on a prepared graph, with a way to start a sample and finish it later."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric import sampler as stock
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling, NodeSamplerInput
from torch_geometric.sampler.base import NumNeighbors, SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample

from pyg_lib.loader._checks import as_counts
from pyg_lib.loader._negatives import Candidates, Negatives
from pyg_lib.loader._padding import Room
from pyg_lib.loader._placement import Placement
from pyg_lib.loader._sample import Output, Sample, to_output
from pyg_lib.loader._schema import PLAIN_EDGES, PLAIN_NODES, Schema, Source
from pyg_lib.loader._topology import Topology, adopt, topology_of
from pyg_lib.sampler._prepared import Batch, Pending, PreparedGraph, Rows
from pyg_lib.sampler._types import EdgeType

FanOuts: TypeAlias = list[int] | dict[EdgeType, list[int]] | NumNeighbors
Finish = Callable[[Room | None], Sample]

_OPTIONS = ("num_neighbors", "subgraph_type", "replace", "disjoint", "temporal_strategy")


class NeighborSampler(stock.BaseSampler):
    """Its `_OPTIONS` may be set later, as those of PyG's. Nothing else may."""

    schema: Schema
    device: torch.device
    node_time: dict[str, Tensor]
    is_temporal: bool
    is_bidirectional: bool
    subgraph_type: SubgraphType
    disjoint: bool
    _topology: Topology
    _graph: PreparedGraph

    def __init__(self, schema: Schema, topology: Topology, options: dict[str, Any]) -> None:
        self.__dict__.update(
            schema=schema, device=topology.device, node_time=topology.node_time,
            is_temporal=topology.is_temporal, _topology=topology,
        )  # fmt: skip
        self._prepare(**options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _OPTIONS:
            raise AttributeError(
                f"{self.schema.op}: only {list(_OPTIONS)} of its sampler can be set, not {name!r}"
            )
        self._prepare(**_options_of(self) | {name: value})

    def start_from_nodes(self, inputs: NodeSamplerInput) -> Finish:
        key = inputs.input_type or PLAIN_NODES
        times = None if inputs.time is None else {key: inputs.time}
        pending = start(self._graph, {key: inputs.node}, times)
        return lambda room: self._finish(pending, room, (inputs.input_id, inputs.time))

    def start_from_edges(
        self, inputs: EdgeSamplerInput, negatives: NegativeSampling | None
    ) -> Finish:
        # PyG adds the negatives and numbers the seeds, and needs nothing of the sample for that.
        def begin(seeds: dict[str, Tensor], times: dict[str, Tensor] | None) -> SimpleNamespace:
            return SimpleNamespace(pending=start(self._graph, seeds, times), batch={})

        inputs.input_type = inputs.input_type or PLAIN_EDGES
        negatives, times = self.prepare_negatives(negatives, inputs.input_type), None
        if isinstance(negatives, Negatives):
            negatives = negatives.until(inputs.time)
        elif negatives is not None and inputs.time is not None:
            times = self._node_time_on_cpu  # PyG then asks again for those that are late.
        begun = edge_sample(inputs, begin, self.schema.num_nodes, self.disjoint, times, negatives)

        def finish(room: Room | None) -> Sample:
            sample = self._finish(begun.pending, room, begun.metadata)
            # Those of a link and its negatives count as one.
            if sample.batch.subgraphs is not None:
                sample.batch.subgraphs.remainder_(len(inputs.row))
            return sample

        return finish

    def prepare_negatives(
        self, given: NegativeSampling | None, edge_type: EdgeType
    ) -> NegativeSampling | None:
        """Ours take the place of PyG's own. A subclass may draw in any way, and is kept."""
        if given is None or type(given) is not NegativeSampling:
            return given
        ends = (edge_type[0], given.src_weight), (edge_type[2], given.dst_weight)
        counts, times = self.schema.num_nodes, self.node_time
        return Negatives(given, *(Candidates(counts[key], times.get(key), w) for key, w in ends))

    def sample_from_nodes(self, inputs: NodeSamplerInput) -> Output:
        return self._output(self.start_from_nodes(inputs)(None))

    def sample_from_edges(
        self, inputs: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> Output:
        return self._output(self.start_from_edges(inputs, neg_sampling)(None))

    @functools.cached_property
    def _node_time_on_cpu(self) -> dict[str, Tensor]:
        return {key: time.cpu() for key, time in self.node_time.items()}

    def _prepare(
        self,
        num_neighbors: FanOuts,
        subgraph_type: SubgraphType | str,
        replace: bool,
        disjoint: bool,
        temporal_strategy: str,
    ) -> None:
        schema, kind = self.schema, _subgraph_type(self.schema.op, subgraph_type)
        strategies = ["uniform", "last"] if self.is_temporal else ["uniform"]
        if temporal_strategy not in strategies:
            raise ValueError(
                f"{schema.op}: 'temporal_strategy' must be among {strategies} "
                f"{'with' if self.is_temporal else 'without'} a 'time_attr', but it is "
                f"{temporal_strategy!r}"
            )
        num_neighbors, disjoint = _read_fanouts(schema, num_neighbors), disjoint or self.is_temporal
        fanouts = num_neighbors.get_values(schema.edge_types)
        if kind == SubgraphType.induced:  # The edges among the seeds must count in some hop.
            fanouts = {key: each or [0] for key, each in fanouts.items()}
        edges = {
            key: csc._replace(fanouts=fanouts[key]) for key, csc in self._topology.edges.items()
        }
        graph = PreparedGraph(
            schema.op, schema.num_nodes, edges, self.node_time, replace=replace,
            directed=kind != SubgraphType.induced, disjoint=disjoint,
            temporal_strategy=temporal_strategy,
        )  # fmt: skip
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)  # Another stream may read it next.
        self.__dict__.update(
            num_neighbors=num_neighbors, subgraph_type=kind, replace=replace, disjoint=disjoint,
            temporal_strategy=temporal_strategy, _graph=graph,
            is_bidirectional=kind == SubgraphType.bidirectional,
        )  # fmt: skip

    def _finish(self, pending: Pending, room: Room | None, metadata: Any) -> Sample:
        if room is not None and (batch := pending.finish(room.rows)):
            real = Rows(list(map(sum, batch.nodes_per_hop)), list(map(sum, batch.edges_per_hop)))
            if room.admits(real):
                return Sample(batch, real, metadata)
        batch = unpadded(pending)
        if self.subgraph_type == SubgraphType.induced:  # Its edges do not come hop by hop.
            batch = batch._replace(nodes_per_hop=[], edges_per_hop=[])
        return Sample(batch, batch.rows, metadata)

    def _output(self, sample: Sample) -> Output:
        output = to_output(sample, self.schema)
        return output.to_bidirectional() if self.is_bidirectional else output


def sampler_for(
    data: Source,
    schema: Schema,
    placement: Placement,
    given: stock.BaseSampler | None,
    *,
    directed: bool,
    time_attr: str | None,
    weight_attr: str | None,
    is_sorted: bool,
    **options: Any,
) -> stock.BaseSampler:
    """From a loader's arguments. Ours takes the place of PyG's own, and any other is kept."""
    if isinstance(given, NeighborSampler):
        if given.schema[1:] != schema[1:]:
            raise ValueError(
                f"{schema.op}: 'neighbor_sampler' must be for a graph of the nodes "
                f"{schema.num_nodes} and the edges {schema.num_edges}, but it has "
                f"{given.schema.num_nodes} and {given.schema.num_edges}"
            )
        return given
    if given is not None:
        if given.__class__ is not stock.NeighborSampler or given.sample_direction != "forward":
            return given
        options = _options_of(given)
    elif not directed:
        options["subgraph_type"] = "induced"

    if _subgraph_type(schema.op, options["subgraph_type"]) == SubgraphType.induced:
        placement = Placement(None)
    if given is None:
        topology = topology_of(data, schema, placement, time_attr, weight_attr, is_sorted)
    else:
        topology = adopt(given, schema, placement)
    return NeighborSampler(schema, topology, options)


def start(
    graph: PreparedGraph, seeds: dict[str, Tensor], times: dict[str, Tensor] | None = None
) -> Pending:
    """It draws its key from torch's generator as the sampling ops do, and so gives their sample."""
    return graph.start(seeds, times, int(torch.empty((), dtype=torch.int64).random_()))


def unpadded(pending: Pending) -> Batch:
    batch = pending.finish()
    assert batch is not None
    return batch


def _subgraph_type(op: str, name: SubgraphType | str) -> SubgraphType:
    try:
        return SubgraphType(name)
    except ValueError:
        names = [each.value for each in SubgraphType]
        raise ValueError(
            f"{op}: 'subgraph_type' must be among {names}, but it is {name!r}"
        ) from None


def _options_of(sampler: stock.BaseSampler) -> dict[str, Any]:
    return {name: getattr(sampler, name) for name in _OPTIONS}


def _read_fanouts(schema: Schema, given: FanOuts) -> NumNeighbors:
    values, default = given, None
    if isinstance(given, NumNeighbors):
        values, default = given.values, given.default
    counts = functools.partial(as_counts, schema.op, "num_neighbors")
    if schema.is_typed and isinstance(values, dict):
        values = {key: counts(each) for key, each in values.items()}
    else:
        values = counts(values)
    try:
        fanouts = NumNeighbors(values, None if default is None else counts(default))
        fanouts.get_values(schema.edge_types)
    except ValueError as error:
        raise ValueError(f"{schema.op}: 'num_neighbors' is {given!r}: {error}") from None
    return fanouts
