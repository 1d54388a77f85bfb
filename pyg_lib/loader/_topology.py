"""Converts a graph once into the form that the sampler reads."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import sampler as stock
from torch_geometric.data import Data, GraphStore, HeteroData
from torch_geometric.data.graph_store import EdgeLayout
from torch_geometric.data.storage import BaseStorage

from pyg_lib.loader import _adjacency as adjacency
from pyg_lib.loader._checks import check_times, check_weights
from pyg_lib.loader._placement import CPU, Placement
from pyg_lib.loader._schema import (
    PLAIN_EDGES,
    PLAIN_NODES,
    Schema,
    Source,
    edge_stores,
    node_stores,
)
from pyg_lib.ops import index_sort
from pyg_lib.sampler._prepared import Csc
from pyg_lib.sampler._types import EdgeType, key_of

_SORTING_BYTES = 64  # For each edge, while its type is sorted.


class Topology(NamedTuple):
    edges: dict[EdgeType, Csc]
    """Still without their fan-outs."""
    node_time: dict[str, Tensor]
    device: torch.device

    @property
    def is_temporal(self) -> bool:
        return bool(self.node_time) or any(csc.time is not None for csc in self.edges.values())


def topology_of(
    data: Source,
    schema: Schema,
    placement: Placement,
    time_attr: str | None = None,
    weight_attr: str | None = None,
    is_sorted: bool = False,
) -> Topology:
    if not isinstance(data, Data | HeteroData):
        _check_stored_edges(schema, data[1])
        sampler = stock.NeighborSampler(data, [], time_attr=time_attr, weight_attr=weight_attr)
        return adopt(sampler, schema, placement)

    data = copy.copy(data)
    stores = edge_stores(data)
    ends = {edge_type: _ends(store) for edge_type, store in stores.items()}
    node_time, edge_time = _times(data, schema, time_attr)
    weight = _collect(stores, weight_attr)
    if weight_attr is not None and not weight:
        raise ValueError(f"{schema.op}: 'weight_attr' is {weight_attr!r}, which no edge type has")
    for attr, given, check in (
        (time_attr, edge_time, check_times),
        (weight_attr, weight, check_weights),
    ):
        for key, values in given.items():
            check(schema.op, schema.of_type(str(attr), key), values, len(ends[key][0]))

    reals = [*node_time.values(), *edge_time.values(), *weight.values()]
    ids = [len(row) + schema.num_nodes[key[2]] for key, (row, _) in ends.items()]
    device = placement.for_graph(16 * sum(ids) + sum(each.nbytes for each in reals))
    edges = {}
    for key, (row, col) in ends.items():
        sorts_on = placement.for_graph(_SORTING_BYTES * len(row))
        row, col, order = row.to(sorts_on), col.to(sorts_on), None
        if not is_sorted:
            time = node_time[key[0]].to(sorts_on)[row.long()] if key[0] in node_time else None
            col, order = _sort(col, edge_time.get(key, time))
        elif (is_late := col[1:] < col[:-1]).any():
            raise ValueError(
                f"{schema.op}: 'is_sorted' is true, but the destinations in "
                f"{schema.of_type('edge_index', key)} fall at edge {int(is_late.nonzero()[0]) + 1}"
            )
        nodes = torch.arange(schema.num_nodes[key[2]] + 1, device=sorts_on)
        colptr = torch.searchsorted(col.contiguous(), nodes)
        parts: list[Any] = [row, edge_time.get(key), weight.get(key)]
        if order is not None:
            parts = [each if each is None else each.to(sorts_on)[order] for each in parts]
        edges[key] = _csc(device, colptr, *parts, order)
    return _topology(schema, edges, node_time, device, is_sorted)


def adopt(sampler: stock.NeighborSampler, schema: Schema, placement: Placement) -> Topology:
    """The graph that PyG's sampler has converted."""
    if schema.is_typed:
        columns = sampler.colptr_dict, sampler.row_dict, sampler.edge_time, sampler.edge_weight
        found = {
            key: [*((each or {}).get(key_of(key)) for each in columns), sampler.perm.get(key)]
            for key in schema.edge_types
        }
        node_time = sampler.node_time or {}
    else:
        columns = sampler.colptr, sampler.row, sampler.edge_time, sampler.edge_weight
        found = {PLAIN_EDGES: [*columns, sampler.perm]}
        node_time = {} if sampler.node_time is None else {PLAIN_NODES: sampler.node_time}
    tensors = [*node_time.values(), *(each for parts in found.values() for each in parts)]
    device = placement.for_graph(sum(each.nbytes for each in tensors if each is not None))
    edges = {key: _csc(device, *parts) for key, parts in found.items()}
    return _topology(schema, edges, node_time, device, came_sorted=True)


def _topology(
    schema: Schema,
    edges: dict[EdgeType, Csc],
    node_time: dict[str, Any],
    device: torch.device,
    came_sorted: bool,
) -> Topology:
    """It shares no attribute with the caller, who may edit it, and whose pages may be locked."""
    node_time = {
        key: torch.as_tensor(time).to(device, copy=True) for key, time in node_time.items()
    }
    for key, csc in edges.items() if came_sorted else ():
        time = node_time[key[0]][csc.row.long()] if key[0] in node_time else csc.time
        if time is not None:
            _check_order_of_times(schema, key, csc.colptr, time)
        time, weight = (None if each is None else each.clone() for each in (csc.time, csc.weight))
        edges[key] = csc._replace(time=time, weight=weight)
    return Topology(edges, node_time, device)


def _check_order_of_times(schema: Schema, key: EdgeType, colptr: Tensor, time: Tensor) -> None:
    falls = (time[1:] < time[:-1]).nonzero()[:, 0] + 1
    if len(falls := falls[~torch.isin(falls, colptr.long())]):
        raise ValueError(
            f"{schema.op}: {schema.of_type('edge_index', key)} is given as sorted, but the times "
            f"of a destination's edges fall at edge {int(falls[0])}"
        )


def _check_stored_edges(schema: Schema, graph: GraphStore) -> None:
    for attr in graph.get_all_edge_attrs():
        edge_type, (rows, columns) = attr.edge_type or PLAIN_EDGES, graph.get_edge_index(attr)
        ends = (
            rows[:0] if attr.layout == EdgeLayout.CSR else rows,
            columns[:0] if attr.layout == EdgeLayout.CSC else columns,
        )
        name = f"the GraphStore's {schema.of_type('edge_index', edge_type)}"
        schema.check_ends(name, [torch.as_tensor(each) for each in ends], edge_type)


def _ends(store: BaseStorage) -> tuple[Tensor, Tensor]:
    name, none = adjacency.name_in(store), torch.empty(0, dtype=torch.int64)
    ends = (none, none) if name is None else adjacency.ends_of(name, store[name])
    return ends if len(ends[0]) else (none, none)  # Without edges, any dtype will do.


def _collect(stores: dict[Any, BaseStorage], name: str | None) -> dict[Any, Tensor]:
    found = {key: store[name] for key, store in stores.items() if name in store}
    return {key: torch.as_tensor(value).detach() for key, value in found.items()}


def _times(
    data: Data | HeteroData, schema: Schema, name: str | None
) -> tuple[dict[str, Tensor], dict[EdgeType, Tensor]]:
    """Of the nodes and of the edges. At most one of the two has entries."""
    of_nodes, of_edges = _collect(node_stores(data), name), _collect(edge_stores(data), name)
    if of_nodes and not schema.is_typed:
        (of_edges if data.is_node_attr(name) else of_nodes).clear()
    if name is not None and bool(of_nodes) == bool(of_edges):
        raise ValueError(
            f"{schema.op}: 'time_attr' must be an attribute of either nodes or edges, but "
            f"{'both have' if of_nodes else 'none has'} {name!r}"
        )
    for key, time in of_nodes.items():
        check_times(schema.op, schema.of_type(str(name), key), time, schema.num_nodes[key])
    return of_nodes, of_edges


def _sort(col: Tensor, time: Tensor | None) -> tuple[Tensor, Tensor]:
    """By destination, and then by time."""
    if time is None:
        return index_sort(col)
    time = time.to(col.device)
    by_time = index_sort(time)[1] if time.dtype == torch.int64 else time.argsort(stable=True)
    col, order = index_sort(col[by_time])
    return col, by_time[order]


def _csc(device: torch.device, *parts: Any) -> Csc:
    """From its tensors in their order, each of which may be None or an array."""

    def moved(value: Any, is_index: bool) -> Any:
        if value is None:
            return None
        value = torch.as_tensor(value)
        if is_index and device != CPU and value.numel() and int(value.max()) < 2**31:
            value = value.int()  # A GPU's memory is scarce.
        return value.to(device).contiguous()

    colptr, row, *rest = map(moved, parts, (True, True, False, False, True))
    return Csc(colptr, row, [], *rest)
