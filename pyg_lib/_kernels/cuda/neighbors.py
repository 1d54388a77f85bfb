"""Neighbour sampling on CUDA, which queues all hops and then waits once for their counts."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.native.sampler import spell_reals
from pyg_lib._kernels.reference.sampler.hop import count_candidates
from pyg_lib._kernels.types.sampling import (
    Counts,
    Edges,
    Joined,
    Relation,
    Rows,
    Sample,
    Seeds,
    TypedGraph,
    read_seeds,
)
from pyg_lib._runtime.dtypes import cast

# What a graph's first sample gets, unless its fan-outs imply less. It takes 100 MB.
_FIRST_ROOM = 1 << 20
_MOST_ROOM = 2**31 - 2


class _Room(NamedTuple):
    """For the expansions of one hop, and for the seeds and edges of all."""

    tasks: int
    entries: int

    def holds(self, needed: "_Room") -> bool:
        return needed.tasks <= self.tasks and needed.entries <= self.entries

    def grown_for(self, needed: "_Room") -> "_Room":
        """With some to spare, so that few samples are taken twice."""
        return _Room._make(
            max(old, min(new + new // 2, _MOST_ROOM)) for old, new in zip(self, needed, strict=True)
        )


class _Record(NamedTuple):
    """`Record` in sample.cuh."""

    tasks: int
    entries: int
    has_bad_seed: int
    relation: int
    node: int
    subgraph: int
    edge: int


class DeviceGraph:
    """A graph's table on the device, and the room that its samples have needed.

    Fan-outs can imply far more edges than a sample has, or no bound at all. So a sample gets the
    room that those before it needed, and is taken again if it reports that it needs more.
    """

    def __init__(self, graph: TypedGraph) -> None:
        self.graph = graph
        self._room: _Room | None = None
        self.numbers = {node_type: number for number, node_type in enumerate(graph.num_nodes)}
        relations = graph.relations.values()
        # The table points into these, and some may be copies.
        self._spelt = [part for relation in relations for part in self._spell(relation)]
        fanouts = [k for relation in relations for k in relation.fanouts]
        by_hop = [fanouts[hop :: graph.hops] for hop in range(graph.hops)]
        self.widest = list(map(max, by_hop))
        self._growth = [sum(each) if min(each) >= 0 else _MOST_ROOM for each in by_hop]

        weights = sum(len(each.weight) for each in relations if each.weight is not None)
        self.shape = len(self.numbers), len(relations), graph.hops, weights
        library = loader.load("cuda")
        self.table = self.empty(library.graph_bytes(*self.shape), dtype=torch.uint8)
        library.describe_graph(
            self.table, *self.shape, len(fanouts), *fanouts, len(relations), *self._spelt
        )

    def start(self, seeds: dict[str, Seeds], key: int) -> "DeviceSample":
        return DeviceSample(self, seeds, key)

    def room_for(self, seeds: int) -> _Room:
        tasks, entries, frontier = 0, seeds, seeds
        for growth in self._growth:
            tasks = max(tasks, frontier * len(self.graph.relations))
            frontier = min(frontier * growth, _MOST_ROOM)
            entries += frontier
        room = self._room or _Room(_FIRST_ROOM, _FIRST_ROOM)
        return _Room(min(tasks, room.tasks), max(min(entries, room.entries), seeds))

    def remember(self, needed: _Room) -> None:
        self._room = (self._room or needed).grown_for(needed)

    def empty(self, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.graph.device)

    def _spell(self, relation: Relation) -> tuple[Any, ...]:
        """As the C++ class of that name reads it."""
        graph, order = relation.graph, relation.order
        return (
            self.numbers[relation.source], self.numbers[relation.target], graph.rowptr.values,
            graph.col.values, None if order is None else order.values, graph.num_targets,
            *spell_reals(relation.time), relation.edge_time is None, *spell_reals(relation.weight),
        )  # fmt: skip


class DeviceSample:
    """A sample that grows on the device. Each method works on the stream that is then current."""

    def __init__(self, owner: DeviceGraph, seeds: dict[str, Seeds], key: int) -> None:
        self._owner, self._graph, self._seeds, self._key = owner, owner.graph, seeds, key
        self._num_seeds = sum(len(each.ids) for each in seeds.values())
        self._check_size(self._num_seeds)
        self._grow(owner.room_for(self._num_seeds))

    def counts(self) -> Counts:
        types, relations, hops, _ = self._owner.shape
        while True:
            self._is_reported.synchronize()
            head, nodes, edges = self._report.split_with_sizes(self._report_sizes)
            record = _Record._make(head.tolist())
            if record.has_bad_seed or record.relation >= 0:
                raise self._explain(record)
            needed = _Room(record.tasks, record.entries)
            if self._room.holds(needed):
                break
            self._check_size(needed.tasks)
            self._grow(self._room.grown_for(needed))
        self._owner.remember(needed)
        return Counts(nodes.view(types, hops + 1).tolist(), edges.view(relations, hops).tolist())

    def join(self, rows: Rows) -> Joined:
        empty, nodes, edges = self._owner.empty, sum(rows.nodes), sum(rows.edges)
        subgraphs = empty(nodes) if self._graph.options.disjoint else None
        joined = Joined(empty(nodes), subgraphs, empty(2 * edges), empty(edges))
        self._write(rows, joined)
        return joined

    def by_type(self, dtype: torch.dtype) -> Sample:
        counts, empty, graph = self.counts(), self._owner.empty, self._graph
        rows = Rows(list(map(sum, counts.nodes)), list(map(sum, counts.edges)))
        if graph.options.disjoint:
            nodes = empty(sum(rows.nodes), 2)
            subgraphs, node_ids = nodes.unbind(1)
        else:
            nodes = node_ids = empty(sum(rows.nodes))
            subgraphs = None
        index, ids = empty(2 * sum(rows.edges)), empty(sum(rows.edges))
        self._write(rows, Joined(node_ids, subgraphs, index, ids))

        def split(values: Tensor, sizes: list[int]) -> list[Tensor]:
            # Views would share a version: a change to one would spoil autograd's use of another.
            return list(cast(values, dtype).unsafe_split_with_sizes(sizes))

        ends = split(index, [size for size in rows.edges for _ in range(2)])
        edges = map(Edges, ends[1::2], ends[::2], split(ids, rows.edges), counts.edges)
        return Sample(
            dict(zip(graph.num_nodes, split(nodes, rows.nodes), strict=True)),
            dict(zip(graph.num_nodes, counts.nodes, strict=True)),
            dict(zip(graph.relations, edges, strict=True)),
        )

    def _grow(self, room: _Room) -> None:
        owner, options, library = self._owner, self._graph.options, loader.load("cuda")
        types, relations, hops, _ = owner.shape
        self._room = room
        self._extent = *owner.shape, self._num_seeds, options.disjoint, *self._room
        self._memory = owner.empty(library.sample_bytes(*self._extent), dtype=torch.uint8)
        self._report_sizes = len(_Record._fields), types * (hops + 1), relations * hops
        report = owner.empty(sum(self._report_sizes))
        seeds = [
            part
            for key, (ids, time, is_time_by_node) in self._seeds.items()
            for part in (
                owner.numbers[key], ids.values, self._graph.num_nodes[key], *spell_reals(time),
                is_time_by_node,
            )
        ]  # fmt: skip
        library.grow_sample(
            owner.table, self._memory, *self._extent, report, self._key, options.replace,
            options.latest, hops, *owner.widest, len(self._seeds), *seeds,
        )  # fmt: skip
        self._report = report.to("cpu", non_blocking=True)
        self._is_reported = self._claim_memory().record_event()

    def _write(self, rows: Rows, out: Joined) -> None:
        sizes = *rows.nodes, *rows.edges
        arguments = self._owner.table, self._memory, *self._extent, len(sizes), *sizes, *out
        loader.call("cuda", "write_sample", *arguments)
        self._claim_memory()

    def _claim_memory(self) -> torch.cuda.Stream:
        """For the current stream, whose kernels may outlast the sample and its graph."""
        stream = torch.cuda.current_stream(self._graph.device)
        self._owner.table.record_stream(stream)
        self._memory.record_stream(stream)
        return stream

    def _check_size(self, size: int) -> None:
        if size > _MOST_ROOM:
            ids = next(iter(self._seeds.values())).ids
            raise ids.error(f"would yield a sample that expands more than {_MOST_ROOM} nodes")

    def _explain(self, record: _Record) -> RuntimeError:
        """The kernels only say where they met a bad value. The reference's checks then name it."""
        ids, bounds = read_seeds(self._graph, self._seeds)
        relation = list(self._graph.relations.values())[record.relation]
        node, edge = ids[relation.source].new_tensor([[record.node], [record.edge]])
        if record.edge >= 0:
            relation.graph.targets(edge)
        count_candidates(relation, node, None if bounds is None else bounds[[record.subgraph]])
        return relation.graph.col.error(f"would yield a sample of more than {_MOST_ROOM} edges")
