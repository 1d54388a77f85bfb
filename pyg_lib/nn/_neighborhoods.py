"""Reads the arguments of an attention layer into one form."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_lib._runtime.modes import TENSOR_TYPES
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._messages import is_matrix, read_messages, with_owners
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.ops._graph.record import BadGraph


class Neighborhoods(NamedTuple):
    """Each `edge_index[1]` attends to its `edge_index[0]`, whatever the layer's flow."""

    x: Tensor
    root: Tensor | None
    is_pair: bool
    """Whether `x` and `root` came as two, even if they are one tensor."""
    graph: Tensor
    """The edges in the caller's form, in which they are returned beside the weights."""
    edge_index: Tensor
    edge_attr: Tensor | None
    """A row or a number for each edge."""
    num_dst: int
    reduce: str
    with_weights: bool
    loops: int | None = None
    """So many of the first nodes are yet to get a self-loop, in place of all that there are."""
    is_masked: Tensor | None = None
    """The edges that count for nothing."""


def read_neighborhoods(
    layer: MessagePassing,
    reduce: str,
    x: Any,
    graph: Any,
    edge_attr: Any,
    size: Any,
    with_weights: bool,
) -> Neighborhoods | Obstacle:
    """Arguments that do not fit are an obstacle, except too few or too many edge features."""
    edges = graph
    if isinstance(graph, Tensor) and graph.layout is not torch.strided:
        if not _is_adjacency(graph) or layer.flow != "source_to_target":
            return obstacles.ADJACENCY
        (edges, values), size = unwrap_adjacency(graph), (graph.shape[1], graph.shape[0])
        edge_attr = values if edge_attr is None else edge_attr
    messages = read_messages(layer, reduce, x, edges, None, size)
    if isinstance(messages, Obstacle):
        return messages
    edge_index = messages.edge_index
    if edge_attr is not None:
        if not isinstance(edge_attr, Tensor) or edge_attr.device != edge_index.device:
            return obstacles.EDGE_FEATURES
        check_per_edge(type(layer).__name__, "edge_attr", edge_attr, edge_index)
    return Neighborhoods(
        *(messages.x, messages.root, not isinstance(x, Tensor), graph, edge_index, edge_attr),
        *(messages.num_dst, reduce, with_weights),
    )


def check_per_edge(op: str, name: str, values: Tensor, edge_index: Tensor) -> None:
    if values.dim() == 0 or values.shape[0] != edge_index.shape[1]:
        raise BadGraph(
            f"{op}: '{name}' must have a row for each of the {edge_index.shape[1]} edges, but it "
            f"has shape {list(values.shape)}"
        )


def are_features(edge_attr: Tensor) -> bool:
    return edge_attr.layout is torch.strided and is_matrix(as_rows(edge_attr))


def as_rows(edge_attr: Tensor) -> Tensor:
    return edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr


def unwrap_adjacency(graph: Tensor) -> tuple[Tensor, Tensor | None]:
    """The edges of a transposed adjacency, and its values if they are rows: numbers are ignored."""
    if graph.layout is torch.sparse_coo:
        edge_index = graph.indices().flip(0)
    else:
        edge_index = with_owners(graph.col_indices(), graph.crow_indices())
    return edge_index, graph.values() if graph.dense_dim() else None


def _is_adjacency(graph: Tensor) -> bool:
    if torch.compiler.is_compiling() or type(graph) not in TENSOR_TYPES:
        return False
    is_sorted = graph.layout is torch.sparse_csr or (graph.is_sparse and graph.is_coalesced())
    return is_sorted and graph.dim() - graph.dense_dim() == 2
