"""The relational graph attention layer.

PyG copies a matrix for each edge, and maps both its ends. Here a node is mapped once for each
relation that touches it, and those rows serve as the sources of one graph.
"""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu
from torch_geometric.typing import Adj, OptTensor, Size

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import cast, widened
from pyg_lib._runtime.modes import are_plain, autocast_sum_dtype, without_autocast
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._messages import _IDS, read_messages
from pyg_lib.nn._neighborhoods import are_features, as_rows
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import REDUCTIONS
from pyg_lib.nn._typed import TypedAttention, read_edges
from pyg_lib.ops._attention.heads import sum_heads
from pyg_lib.ops._attention.segments import (
    Segments,
    lone_edges,
    softmax_by_id,
    sort_valid,
    take_rows,
    to_pairs,
)
from pyg_lib.ops._attention.steps import _inverse, _take
from pyg_lib.ops._graph.ends import pair_ends
from pyg_lib.ops._graph.record import BadGraph
from pyg_lib.ops._relational.forms import matmul_into_pairs
from pyg_lib.ops._relational.matmul import _multiply_blocks

_OP = "RGATConv"


class RGATConv(TypedAttention, torch_geometric.nn.RGATConv):
    """PyG's layer, without a matrix or a row for each edge."""

    _stock = torch_geometric.nn.RGATConv
    _reductions = "sum", "mean"

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_type: OptTensor = None,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        return self._forward(x, edge_index, edge_type, edge_attr, size, return_attention_weights)

    def _read(
        self, x: Any, graph: Any, edge_type: Any, edge_attr: Any, size: Any, _: Any
    ) -> Tensor | Obstacle:
        if self.mod == "scaled":
            return obstacles.SCALED
        if not (isinstance(x, Tensor) and are_plain((x,))):
            return obstacles.FEATURES
        if (edge_index := read_edges(graph, x)) is None or type(edge_type) is not Tensor:
            return obstacles.TYPED_EDGES
        if isinstance(messages := read_messages(self, "sum", x, graph, None, size), Obstacle):
            return messages
        if edge_type.dim() != 1 or edge_type.dtype not in _IDS or edge_type.device != x.device:
            return obstacles.TYPED_EDGES
        if edge_attr is not None and (self.lin_edge is None or not are_features(edge_attr)):
            return obstacles.EDGE_FEATURES
        for name, tensor in ("edge_type", edge_type), ("edge_attr", edge_attr):
            if tensor is not None and tensor.shape[0] != edge_index.shape[1]:
                raise BadGraph(
                    f"{_OP}: '{name}' must have a row for each of the {edge_index.shape[1]} "
                    f"edges, but it has shape {list(tensor.shape)}"
                )
        if x.shape[1] != self.in_channels:
            raise RuntimeError(
                f"{_OP}: 'x' must have {self.in_channels} features, but it has shape "
                f"{list(x.shape)}"
            )
        return edge_index

    def _run(self, edge_index: Tensor, *arguments: Any) -> Any:
        x, graph, edge_type, edge_attr, _, with_weights = arguments
        index, ends = pair_ends(_OP, edge_index, edge_type, self.num_relations, x.shape[0])
        (source, own), rows = ends.view(2, edge_type.shape[0]), self._map(x, index)
        size = rows.shape[0], x.shape[0]
        edges = sort_valid(torch.stack([source, edge_index[1]]), size, with_sources=True)

        scores = self._scores(rows, index, ends, edge_attr)
        if self.attention_mechanism == "within-relation":
            weights = _take(softmax_by_id(_OP, scores, own, size[0]), edges.edge_order)
        else:
            nodes = Segments(_OP, edges.group_ptr, scores.shape[0])
            weights = nodes.softmax(_take(scores, edges.edge_order))

        dtype = autocast_sum_dtype(rows.dtype, x)
        out = self._sums(self._modified(weights, edges), rows, edges, dtype)
        out = out if self.bias is None else out + self.bias
        if not isinstance(with_weights, bool):
            return out
        return out, (graph, cast(_take(weights, _inverse(edges.edge_order)), dtype).contiguous())

    def _map(self, x: Tensor, index: PairIndex) -> Tensor:
        """Each pair's node times its relation's matrix."""
        if self.num_blocks is not None:
            return _multiply_blocks(take_rows(x, to_pairs(index)), index, self.weight)
        if self.num_bases is None:
            weight = self.weight
        else:
            weight = (self.att @ self.basis.flatten(1)).unflatten(1, self.basis.shape[1:])
        if torch.is_grad_enabled():  # As in PyG, `x` may change in place before backward.
            x = x.clone()
        return matmul_into_pairs(weight.mT, x, *index[7:])

    def _scores(self, rows: Tensor, index: PairIndex, ends: Tensor, edge_attr: Any) -> Tensor:
        """In the caller's order."""
        both = widened(rows @ torch.cat([self.k, self.q], 1))
        with without_autocast():
            both = take_rows(both, lone_edges(ends, index.pair_ptr, index.edge_order))
        # The key is the first half at the source, and the query the second at the destination.
        shape = 2, ends.shape[0] // 2, 2, self.q.shape[1]
        key, query = both.view(shape).diagonal(0, 0, 2).unbind(2)
        is_additive = self.attention_mode == "additive-self-attention"
        scores = key + query if is_additive else key * query
        if edge_attr is not None:
            if (weight := _dense.weight_of(self.lin_edge)) is not None:
                term = as_rows(edge_attr) @ (weight.T @ self.e)
            else:
                term = self.lin_edge(as_rows(edge_attr)) @ self.e
            scores = scores + term if is_additive else scores * term
        return leaky_relu(scores, self.negative_slope) if is_additive else scores

    def _modified(self, weights: Tensor, edges: SortedEdges) -> Tensor:
        if self.mod == "f-additive":
            return weights + (weights > 0)
        if self.mod == "f-scaled":
            return weights * edges.group_ptr.diff().index_select(0, edges.group)[:, None]
        if self.mod == "additive" or not (self.training and self.dropout > 0):
            return weights
        # In the caller's order, so that a seed drops the edges that it drops in PyG.
        factors = dropout(weights.new_ones(weights.shape), self.dropout)
        return weights * _take(factors, edges.edge_order)

    def _sums(self, weights: Tensor, rows: Tensor, edges: SortedEdges, dtype: Any) -> Tensor:
        """With the heads joined. Each has `dim` weights for an edge, and so as many sums."""
        value = rows.unflatten(1, (self.heads, self.out_channels))
        if self.dim == 1:
            out = sum_heads(weights, value, *edges).unsqueeze(2)
        else:
            each = weights.unflatten(1, (self.heads, self.dim)).unbind(2)
            out = torch.stack([sum_heads(one, value, *edges) for one in each], 2)
        out = cast(out, dtype)
        if self.mod == "additive":
            ones = weights.new_ones(weights.shape[0], self.heads)
            out = out + self.w * sum_heads(ones, value, *edges).unsqueeze(2)
        if REDUCTIONS[type(self.aggr_module)] == "mean":
            out = out / edges.group_ptr.diff().clamp(min=1).view(-1, 1, 1, 1)
        return (out if self.concat is True else out.mean(1)).flatten(1)
