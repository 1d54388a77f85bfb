"""The relational graph attention layer."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import dropout
from torch_geometric.typing import Adj, OptTensor, Size

from pyg_lib._runtime.dtypes import cast, wide_dtype, widened
from pyg_lib._runtime.modes import are_plain, autocast_dtype, autocast_sum_dtype
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._messages import _IDS, read_messages
from pyg_lib.nn._neighborhoods import are_features, as_rows
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import REDUCTIONS
from pyg_lib.nn._typed import TypedAttention, read_edges
from pyg_lib.ops._attention.rgat import Graph, attention_vectors
from pyg_lib.ops._graph.record import BadGraph

_OP = "RGATConv"
_MODS = "additive", "f-additive", "f-scaled"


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
        given, edges, edge_type, edge_attr, _, with_weights = arguments
        x, weight = cast(given, autocast_dtype(given)), self._weight()
        if x is given and torch.is_grad_enabled():
            x = x.clone()  # As in PyG, it may change in place before backward.
        vectors = attention_vectors(weight, self.k, self.q)
        is_within = self.attention_mechanism == "within-relation"
        graph = Graph.plan(edge_index, edge_type, self.num_relations, x.shape[0], is_within)
        term = None if edge_attr is None else graph.as_sorted(widened(self._term(edge_attr)))
        factors, dtype = self._dropout(graph, x), autocast_sum_dtype(x.dtype, x)
        slope = self.negative_slope if self.attention_mode == "additive-self-attention" else None

        with_weights = isinstance(with_weights, bool)
        if slope is not None and self.mod is None and weight.dim() == 3 and not with_weights:
            out = graph.attend(slope, x, weight, vectors, term, factors)
            return self._finish(cast(out, dtype), graph)
        weights = graph.weights(x, vectors, term, slope)
        used = self._modified(weights if factors is None else weights * factors, graph)
        out = self._finish(self._sums(used, graph.values(x, weight), graph, dtype), graph)
        return (out, (edges, cast(graph.as_given(weights), dtype))) if with_weights else out

    def _weight(self) -> Tensor:
        if self.num_bases is None:
            return cast(weight := self.weight, autocast_dtype(weight))
        return (self.att @ self.basis.flatten(1)).unflatten(1, self.basis.shape[1:])

    def _term(self, edge_attr: Tensor) -> Tensor:
        if (weight := _dense.weight_of(self.lin_edge)) is not None:
            return as_rows(edge_attr) @ (weight.T @ self.e)
        return self.lin_edge(as_rows(edge_attr)) @ self.e

    def _dropout(self, graph: Graph, x: Tensor) -> Tensor | None:
        if self.mod in _MODS or not (self.training and self.dropout > 0):
            return None
        # In the caller's order, so that a seed drops the edges that it drops in PyG.
        ones = x.new_ones(len(graph.index.pair), self.q.shape[1], dtype=wide_dtype(x.dtype))
        return graph.as_sorted(dropout(ones, self.dropout))

    def _modified(self, weights: Tensor, graph: Graph) -> Tensor:
        if self.mod == "f-additive":
            return weights + (weights > 0)
        return weights * graph.degrees_at_edges()[:, None] if self.mod == "f-scaled" else weights

    def _sums(self, weights: Tensor, values: Tensor, graph: Graph, dtype: Any) -> Tensor:
        """Each head has `dim` weights for an edge, and so as many sums."""
        values = values.unflatten(1, (self.heads, self.out_channels))
        if self.dim == 1:
            out = graph.sums(weights, values).unsqueeze(2)
        else:
            each = weights.unflatten(1, (self.heads, self.dim)).unbind(2)
            out = torch.stack([graph.sums(one, values) for one in each], 2)
        out = cast(out, dtype)
        if self.mod == "additive":
            ones = weights.new_ones(weights.shape[0], self.heads)
            out = out + self.w * graph.sums(ones, values).unsqueeze(2)
        return out.flatten(2)

    def _finish(self, out: Tensor, graph: Graph) -> Tensor:
        """From a row for each node and head."""
        if REDUCTIONS[type(self.aggr_module)] == "mean":
            out = out / graph.degrees().clamp(min=1).view(-1, 1, 1)
        out = out.flatten(1) if self.concat is True else out.mean(1)
        return out if self.bias is None else out + self.bias
