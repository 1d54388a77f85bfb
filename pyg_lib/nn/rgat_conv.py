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
from pyg_lib.nn._messages import ID_DTYPES, read_messages
from pyg_lib.nn._neighborhoods import are_features, as_rows
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import REDUCTIONS
from pyg_lib.nn._typed import TypedAttention, read_edges
from pyg_lib.ops._attention.rgat import Graph, Options
from pyg_lib.ops._graph.record import BadGraph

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
        if autocast_dtype(x) != autocast_dtype(self.q):
            return obstacles.FEATURES
        if (edge_index := read_edges(graph, x)) is None or type(edge_type) is not Tensor:
            return obstacles.TYPED_EDGES
        if isinstance(messages := read_messages(self, "sum", x, graph, None, size), Obstacle):
            return messages
        if edge_type.dim() != 1 or edge_type.dtype not in ID_DTYPES or edge_type.device != x.device:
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
        x = cast(given, autocast_dtype(given))
        weight, k, q = map(widened, (self._weight(), self.k, self.q))
        if x is given and torch.is_grad_enabled():
            x = x.clone()  # As in PyG, it may change in place before backward.
        is_within = self.attention_mechanism == "within-relation"
        graph = Graph.arrange(edge_index, edge_type, self.num_relations, x.shape[0], is_within)
        term = None if edge_attr is None else widened(self._term(edge_attr))
        is_additive = self.attention_mode == "additive-self-attention"
        slope = float(self.negative_slope) if is_additive else None
        options, factors = (
            Options(self.heads, slope, self.mod == "f-additive"),
            self._factors(graph, x),
        )
        out, weights = graph.attend(options, x, weight, k, q, term, factors)

        dtype = autocast_sum_dtype(x.dtype, x)
        out = self._finish(cast(out, dtype), graph, x, weight)
        if not isinstance(with_weights, bool):
            return out
        return out, (edges, cast(graph.as_given(weights), dtype))

    def _weight(self) -> Tensor:
        if self.num_bases is None:
            return self.weight
        return (self.att @ self.basis.flatten(1)).unflatten(1, self.basis.shape[1:])

    def _term(self, edge_attr: Tensor) -> Tensor:
        if (weight := _dense.weight_of(self.lin_edge)) is not None:
            return as_rows(edge_attr) @ (weight.T @ self.e)
        return self.lin_edge(as_rows(edge_attr)) @ self.e

    def _factors(self, graph: Graph, x: Tensor) -> Tensor | None:
        """Of the weights."""
        if self.mod == "f-scaled":
            return graph.degrees().index_select(0, graph.plan.source).unsqueeze(1)
        if self.mod in ("additive", "f-additive") or not (self.training and self.dropout > 0):
            return None
        # In the caller's order, so that a seed drops the edges that it drops in PyG.
        ones = x.new_ones(len(graph.plan.pair), self.q.shape[1], dtype=wide_dtype(x.dtype))
        return graph.as_sorted(dropout(ones, self.dropout))

    def _finish(self, out: Tensor, graph: Graph, x: Tensor, weight: Tensor) -> Tensor:
        """From the sums for each node and score. Each head has `dim` scores."""
        if self.mod == "additive":
            plain = graph.plain_sums(x, weight, self.heads).unsqueeze(2)
            out = (out.unflatten(1, (self.heads, -1)) + self.w * plain).flatten(1, 2)
        if REDUCTIONS[type(self.aggr_module)] == "mean":
            out = out / graph.degrees().clamp(min=1).view(-1, 1, 1)
        out = out if self.concat is True else out.unflatten(1, (self.heads, -1)).mean(1)
        return out.flatten(1) if self.bias is None else out.flatten(1) + self.bias
