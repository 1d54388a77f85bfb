"""Reads the arguments of a convolution into the one form that the kernels take."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from pyg_lib._runtime.dtypes import FLOATS, ID_DTYPES
from pyg_lib._runtime.modes import TENSOR_TYPES
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.ops._aggregate.flat_graph import Normalization
from pyg_lib.ops._aggregate.passes import EXTREMES


class Messages(NamedTuple):
    """Rows of `x` go from `edge_index[0]` to `edge_index[1]`, whatever the layer's flow."""

    x: Tensor
    root: Tensor | None
    """The features that a layer adds to what arrives."""
    edge_index: Tensor
    edge_weight: Tensor | None
    num_dst: int
    reduce: str
    normalization: Normalization | None = None


def read_messages(
    layer: MessagePassing, reduce: str, x: Any, graph: Any, edge_weight: Any, size: Any
) -> Messages | Obstacle:
    """Arguments that do not fit are an obstacle too: PyG broadcasts them, or raises its error."""
    source, destination = x if type(x) in (tuple, list) and len(x) == 2 else (x, x)
    is_reversed, is_bipartite = layer.flow != "source_to_target", source is not destination
    if is_reversed and is_bipartite:
        return obstacles.REVERSED
    if not (is_matrix(source) and layer.node_dim in (-2, 0)):
        return obstacles.FEATURES
    device, num_src = source.device, source.shape[0]
    num_dst = None if is_bipartite else num_src
    if is_bipartite and destination is not None:
        if not is_matrix(destination) or destination.device != device:
            return obstacles.FEATURES
        num_dst = destination.shape[0]

    if type(graph) is not Tensor or graph.layout is not torch.strided:
        found = _unwrap(layer, reduce, graph, edge_weight, size)
        if isinstance(found, Obstacle):
            return found
        graph, edge_weight, size = found
    shape = graph.shape
    if len(shape) != 2 or shape[0] != 2 or graph.dtype not in ID_DTYPES or graph.device != device:
        return obstacles.EDGES
    if edge_weight is not None:
        if not _is_dense(edge_weight) or edge_weight.is_complex():
            return obstacles.EDGES
        if edge_weight.numel() != shape[1] or edge_weight.device != device:
            return obstacles.SIZES
        edge_weight = edge_weight.flatten()
    if size is not None:
        num_dst = size[1] if num_dst is None else num_dst
        if any(
            given is not None and given != n
            for given, n in zip(size, (num_src, num_dst), strict=True)
        ):
            return obstacles.SIZES

    graph = graph.flip(0) if is_reversed else graph
    num_dst = num_src if num_dst is None else num_dst
    return Messages(source, destination, graph, edge_weight, num_dst, reduce)


def check_edge_index(op: str, edge_type: object, ids: Tensor) -> None:
    """Refuses the dense tensors that PyG does, whose error names no edge type."""
    if ids.dim() != 2 or ids.shape[0] != 2 or ids.is_floating_point():
        name = "'edge_index'" if edge_type is None else f"the 'edge_index' of {edge_type}"
        raise ValueError(
            f"{op}: {name} must hold integers in shape [2, edges], but it holds {ids.dtype} in "
            f"shape {list(ids.shape)}"
        )


def _is_dense(tensor: Any) -> bool:
    """A subclass may compute in a way of its own, unless it is the compiler's stand-in."""
    is_plain = type(tensor) in TENSOR_TYPES or (
        isinstance(tensor, Tensor) and torch.compiler.is_compiling()
    )
    return is_plain and tensor.layout is torch.strided


def is_matrix(x: Any) -> bool:
    is_dense = (type(x) in TENSOR_TYPES and x.layout is torch.strided) or _is_dense(x)
    return is_dense and x.dim() == 2 and x.dtype in FLOATS and (x.is_cuda or x.is_cpu)


def _unwrap(
    layer: MessagePassing, reduce: str, graph: Any, edge_weight: Any, size: Any
) -> tuple[Tensor, Any, Any] | Obstacle:
    """The edges, weights and size that an `EdgeIndex` or a sparse matrix stands for."""
    if isinstance(graph, EdgeIndex):
        takes_product = layer.fuse and layer.SUPPORTS_FUSED_EDGE_INDEX and graph.is_sorted_by_col
        if takes_product and not _is_named(layer, reduce):
            return obstacles.TWO_AGGREGATIONS
        if takes_product and reduce in EXTREMES and graph.is_cpu:
            return obstacles.SPARSE_EXTREME
        if takes_product and layer.flow != "source_to_target":  # PyG's product ignores the flow.
            return obstacles.EDGES
        return graph.as_tensor(), edge_weight, graph.sparse_size()
    if _is_dense(graph):
        return graph, edge_weight, size

    layouts = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
    if not (
        type(graph) in TENSOR_TYPES
        and graph.layout in layouts
        and graph.dim() == graph.sparse_dim() == 2
        and layer.fuse
        and layer.flow == "source_to_target"
        and not torch.compiler.is_compiling()
    ):
        return obstacles.EDGES
    if not _is_named(layer, reduce):
        return obstacles.TWO_AGGREGATIONS
    if reduce in EXTREMES and graph.is_cpu:
        return obstacles.SPARSE_EXTREME
    # The matrix is the transposed adjacency, and its values are the only weights.
    if graph.layout is torch.sparse_coo:
        graph = graph.coalesce()
        edge_index = graph.indices().flip(0)
    elif graph.layout is torch.sparse_csr:
        edge_index = with_owners(graph.col_indices(), graph.crow_indices())
    else:
        edge_index = with_owners(graph.row_indices(), graph.ccol_indices()).flip(0)
    return edge_index, graph.values(), graph.shape[::-1]


def _is_named(layer: MessagePassing, reduce: str) -> bool:
    """PyG's sparse product goes by `aggr`, and its other steps by `aggr_module`."""
    return ("sum" if layer.aggr == "add" else layer.aggr) == reduce


def with_owners(ids: Tensor, ptr: Tensor) -> Tensor:
    """`ids`, above the segment that each lies in."""
    each = torch.arange(len(ids), dtype=ptr.dtype, device=ptr.device)
    return torch.stack([ids, (torch.searchsorted(ptr, each, right=True) - 1).to(ids.dtype)])
