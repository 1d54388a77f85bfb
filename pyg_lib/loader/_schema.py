"""The types and sizes of a graph. A plain graph has one node type and one edge type."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData, remote_backend_utils
from torch_geometric.data.storage import BaseStorage

from pyg_lib.loader import _adjacency as adjacency
from pyg_lib.loader._checks import check_ids, check_shape
from pyg_lib.sampler._types import EdgeType

Source: TypeAlias = Data | HeteroData | tuple[FeatureStore, GraphStore]

PLAIN_NODES = "node"
PLAIN_EDGES = (PLAIN_NODES, "to", PLAIN_NODES)


class Schema(NamedTuple):
    op: str
    """The loader's name, for errors."""
    is_typed: bool
    num_nodes: dict[str, int]
    edge_types: list[EdgeType]
    num_edges: dict[EdgeType, int]
    """Empty for a pair of stores."""
    has_int32_ids: bool = False
    """Then so have its batches, except for the edges' ids."""

    def of_type(self, name: str, key: str | EdgeType) -> str:
        """How an error names an attribute."""
        return f"{name!r} of {key!r}" if self.is_typed else repr(name)

    def check_ids(self, name: str, ids: Tensor, node_type: str) -> None:
        nodes = f"nodes of type {node_type!r}" if self.is_typed else "nodes"
        check_ids(self.op, name, ids, self.num_nodes[node_type], nodes)

    def check_ends(self, name: str, ends: Any, edge_type: EdgeType) -> None:
        self.check_ids(f"each source in {name}", ends[0], edge_type[0])
        self.check_ids(f"each destination in {name}", ends[1], edge_type[2])

    def check_node_type(self, name: str, node_type: Any) -> None:
        if not isinstance(node_type, str) or node_type not in self.num_nodes:
            raise ValueError(
                f"{self.op}: {name} must name a node type among {list(self.num_nodes)}, but it "
                f"has {node_type!r}"
            )


def schema_of(op: str, data: Source) -> Schema:
    """It also checks the edges, except those of stores, which may lie on other machines."""
    match data:
        case Data() | HeteroData():
            return _of_data(op, copy.copy(data))
        case (FeatureStore() as features, GraphStore() as graph):
            return _of_stores(op, features, graph)
    raise TypeError(
        f"{op}: 'data' must be a Data, a HeteroData or a pair (FeatureStore, GraphStore), but it "
        f"is {type(data).__name__}"
    )


def node_stores(data: Data | HeteroData) -> dict[str, BaseStorage]:
    return dict(data.node_items()) if isinstance(data, HeteroData) else {PLAIN_NODES: data._store}


def edge_stores(data: Data | HeteroData) -> dict[EdgeType, BaseStorage]:
    return dict(data.edge_items()) if isinstance(data, HeteroData) else {PLAIN_EDGES: data._store}


def _of_data(op: str, data: Data | HeteroData) -> Schema:
    schema = Schema(op, isinstance(data, HeteroData), {}, list(edge_stores(data)), {})
    edges = list(_edges(schema, data))
    sizes = {key: store.num_nodes for key, store in node_stores(data).items()}
    sizes |= {key: None for each in schema.edge_types for key in each[::2] if key not in sizes}
    for key, size in sizes.items():
        if size is None:  # Only the edges tell of such a type.
            ends = (end for each in edges for end in zip(each[0][::2], each[2], strict=True))
            size = max((int(ids.max()) + 1 for of, ids in ends if of == key), default=0)
        schema.num_nodes[key] = int(size)
    schema.num_edges.update(dict.fromkeys(schema.edge_types, 0))
    for edge_type, name, both in edges:
        schema.check_ends(name, both, edge_type)
        schema.num_edges[edge_type] = len(both[0])
    dtypes = {ids.dtype for *_, both in edges for ids in both}
    return schema._replace(has_int32_ids=dtypes == {torch.int32})


def _edges(
    schema: Schema, data: Data | HeteroData
) -> Iterator[tuple[EdgeType, str, tuple[Tensor, Tensor]]]:
    """The type, the name for errors and the ends of all edge types that have an edge."""
    for edge_type, store in edge_stores(data).items():
        if (name := adjacency.name_in(store)) is None:
            continue
        edges, label = store[name], schema.of_type(name, edge_type)
        if name == "adj" and "adj_t" in store:
            raise ValueError(f"{schema.op}: {label} must not stand beside an 'adj_t', but it does")
        if name == "edge_index":
            check_shape(schema.op, label, edges, 2, "edges")
        elif not adjacency.is_sparse(edges):
            raise TypeError(
                f"{schema.op}: {label} must be a SparseTensor or have the layout COO, CSR or CSC, "
                f"but it is {getattr(edges, 'layout', type(edges).__name__)}"
            )
        ends = adjacency.ends_of(name, edges)
        if len(ends[0]):
            yield edge_type, label, ends


def _of_stores(op: str, features: FeatureStore, graph: GraphStore) -> Schema:
    attrs = graph.get_all_edge_attrs()
    edge_types = list(dict.fromkeys(attr.edge_type for attr in attrs))
    if edge_types == [None]:
        if attrs[0].size is None:
            raise ValueError(
                f"{op}: the GraphStore must know the 'size' of its edges, but has None"
            )
        return Schema(op, False, {PLAIN_NODES: max(attrs[0].size)}, [PLAIN_EDGES], {})
    groups = [attr.group_name for attr in features.get_all_tensor_attrs()]
    node_types = [key for key in groups if isinstance(key, str)]
    node_types += [key for edge_type in edge_types for key in edge_type[::2]]
    num_nodes = {
        key: remote_backend_utils.num_nodes(features, graph, key)
        for key in dict.fromkeys(node_types)
    }
    return Schema(op, True, num_nodes, edge_types, {})
