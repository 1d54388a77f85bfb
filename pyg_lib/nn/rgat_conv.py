"""The relational graph attention layer."""

from functools import reduce
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import dropout
from torch_geometric.typing import Adj, OptTensor, Size

from pyg_lib._runtime.autocast import autocast_dtype, autocast_sum_dtype
from pyg_lib._runtime.dtypes import ID_DTYPES, cast, wide_dtype, widened
from pyg_lib._runtime.modes import are_plain
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._messages import read_messages
from pyg_lib.nn._neighborhoods import are_features, as_rows, check_per_edge
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import REDUCTIONS
from pyg_lib.nn._typed import TypedAttention, read_edges
from pyg_lib.ops._attention.rgat import Graph, Options

_OP = "RGATConv"


class RGATConv(TypedAttention, torch_geometric.nn.RGATConv):
    """The relational graph attention layer, without a matrix or a row for each edge.

    By default node i attends to all its sources j at once, where r is the relation of their edge::

        a[i, j] = softmax_j(leaky_relu(x[i] weight[r] q + x[j] weight[r] k))
        out[i] = sum_j a[i, j] x[j] weight[r] + bias

    Each head has its own `a`. The arguments and the `state_dict` are those of PyG's `RGATConv`.
    With ``mod="scaled"``, or another `aggr` than the sum or mean, it runs PyG's code.

    Shape:
        - `x`: [nodes, in_channels].
        - `edge_index`: [2, edges]. `edge_type`: [edges]. `edge_attr`: [edges, edge_dim].
        - Result: [nodes, heads * dim * out_channels], or [nodes, dim * out_channels] without
          `concat`. With `return_attention_weights`, also `edge_index` and `a` [edges, heads * dim].

    Raises:
        ValueError: If `edge_index` is not [2, edges] integers.
        IndexError: If an id is out of range, or `edge_type` or `edge_attr` has another length.
        RuntimeError: If `x` has the wrong width.

    Examples:
        >>> conv = RGATConv(8, 4, num_relations=2, heads=3)
        >>> edge_index, edge_type = torch.tensor([[0, 1, 2], [1, 1, 0]]), torch.tensor([0, 1, 1])
        >>> conv(torch.randn(5, 8), edge_index, edge_type).shape
        torch.Size([5, 12])
    """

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
        if (edge_index := read_edges(_OP, None, graph, x)) is None or type(edge_type) is not Tensor:
            return obstacles.TYPED_EDGES
        if isinstance(messages := read_messages(self, "sum", x, graph, None, size), Obstacle):
            return messages
        if edge_type.dim() != 1 or edge_type.dtype not in ID_DTYPES or edge_type.device != x.device:
            return obstacles.TYPED_EDGES
        if edge_attr is not None and (self.lin_edge is None or not are_features(edge_attr)):
            return obstacles.EDGE_FEATURES
        check_per_edge(_OP, "edge_type", edge_type, edge_index)
        if edge_attr is not None:
            check_per_edge(_OP, "edge_attr", edge_attr, edge_index)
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
        options = Options(self.heads, slope, self.mod == "f-additive")
        out, weights = graph.attend(options, x, weight, k, q, term, self._factors(graph, x))

        dtype = out_dtype = autocast_sum_dtype(x.dtype, x)
        if weight.dim() == 4 and weight.shape[2] == 1:  # PyG's product then escapes autocast.
            out_dtype = reduce(torch.promote_types, (dtype, given.dtype, self.weight.dtype))
        out = self._finish(cast(out, out_dtype), graph, x, weight)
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
