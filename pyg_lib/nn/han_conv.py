"""The heterogeneous attention network: attention within each edge type, and then across them."""

from itertools import chain, pairwise
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import dropout
from torch_geometric.typing import Adj, EdgeType

from pyg_lib._kernels.types.semantic import Scorer
from pyg_lib._runtime.autocast import autocast_sum_dtype
from pyg_lib._runtime.dtypes import cast, wide_dtype
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._observers import has_gradient_hooks
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._typed import Batch, TypedAttention, checked_parameters, read_batch
from pyg_lib.ops._aggregate.parts import Parts
from pyg_lib.ops._attention.han import han_attention

_OP = "HANConv"


class HANConv(TypedAttention, torch_geometric.nn.HANConv):
    """The heterogeneous attention network's layer, with all edge types run as one.

    Node i attends to its sources j within each edge type r, and then across the edge types::

        h[i] = proj[type(i)](x[i])
        a[r, i, j] = softmax_j(leaky_relu(lin_dst[r] · h[i] + lin_src[r] · h[j]))
        z[r, i] = relu(sum_j a[r, i, j] h[j])
        share[r] = softmax_r(mean_i q · tanh(k_lin(z[r, i])))
        out[i] = sum_r share[r] z[r, i]

    Each head has its own `a`. The arguments and the `state_dict` are those of PyG's `HANConv`.
    Dropout has PyG's distribution, but a seed drops other edges.

    Shape:
        - `x_dict`: [nodes, in_channels] for each node type.
        - `edge_index_dict`: [2, edges] for each edge type.
        - Result: [nodes, out_channels] for each node type, or None if no edge type leads to it.
          With `return_semantic_attention_weights`, also its shares [edge types].

    Raises:
        ValueError: If an `edge_index` is not [2, edges] integers.
        IndexError: If an id lies beyond its node type.
        RuntimeError: If a node type's features have the wrong width.

    Examples:
        >>> buys = ("user", "buys", "item")
        >>> conv = HANConv(8, 4, (["user", "item"], [buys]), heads=2)
        >>> x_dict = {"user": torch.randn(3, 8), "item": torch.randn(2, 8)}
        >>> out = conv(x_dict, {buys: torch.tensor([[0, 1, 2], [0, 0, 1]])})
        >>> out["user"], out["item"].shape
        (None, torch.Size([2, 4]))
    """

    _stock = torch_geometric.nn.HANConv

    def forward(
        self,
        x_dict: dict[str, Tensor],
        edge_index_dict: dict[EdgeType, Adj],
        return_semantic_attention_weights: bool = False,
    ) -> Any:
        return self._forward(x_dict, edge_index_dict, return_semantic_attention_weights)

    def _read(self, x_dict: Any, edge_index_dict: Any, _: Any) -> Any:
        """The batch, the vectors for destinations and then for sources, and the scorer."""
        if (found := _dense.parameters_of(self.k_lin, None)) is None or found[1] is None:
            return obstacles.INNER
        sources, destinations = ({each[end] for each in edge_index_dict} for end in (0, -1))
        outputs = [name for name in x_dict if name in destinations]
        others = [name for name in x_dict if name in sources and name not in destinations]
        batch = read_batch(_OP, outputs, others, x_dict, edge_index_dict)
        if isinstance(batch, Obstacle):
            return batch
        keys = list(map("__".join, batch.edge_types))
        vectors = [table[key] for table in (self.lin_dst, self.lin_src) for key in keys]
        if len(outputs) > 1:
            watched = chain(vectors, batch.xs, self.proj.parameters())
            if any(map(has_gradient_hooks, watched)):
                return obstacles.INNER
        return batch, vectors, (*found, self.q)

    def _run(self, given: Any, x_dict: Any, _: Any, with_weights: bool) -> Any:
        batch, vectors, scorer = given
        rows, into = batch.graph.output_rows, batch.graph.schema.destinations
        outputs, firsts = Parts(rows), batch.first_relations()
        x = self._project(batch, x_dict, outputs)
        att = outputs.cat(vectors, [(output,) for output in into] * 2)
        index, (output_ptr, nodes) = batch.plan(firsts, [max(rows[output], 1) for output in into])

        dtype = autocast_sum_dtype(torch.promote_types(x.dtype, att.dtype), x)
        wide = wide_dtype(dtype)
        factors = self._dropout(index.pair, wide) if self.training and self.dropout else None
        # As in PyG, an output without rows gives the semantic attention no gradient.
        filled = [output for output, count in enumerate(rows) if count]
        scorer = Scorer(*(cast(outputs.share(each, filled), wide) for each in scorer))
        operands = self.negative_slope, cast(x, wide), cast(att, wide), factors, scorer
        out, shares = han_attention(index, output_ptr, nodes, into, outputs.used, *operands)

        blank, names = dict.fromkeys(x_dict), batch.node_types[: len(rows)]
        out_dict = blank | dict(zip(names, outputs.split(cast(out, dtype)), strict=True))
        if not with_weights:
            return out_dict
        counts = [end - start for start, end in pairwise(firsts)]
        each = zip(names, outputs.split(shares.to(dtype, copy=True), counts), rows, strict=True)
        return out_dict, blank | {name: weights for name, weights, count in each if count}

    def _dropout(self, edges: Tensor, dtype: torch.dtype) -> Tensor:
        """A factor for each edge and head. On a CPU, torch's dropout takes four times as long."""
        draws, rate = edges.new_empty(edges.shape[0], self.heads, dtype=dtype), self.dropout
        if not 0 < rate < 1:
            return dropout(draws.fill_(1), rate)
        return draws.uniform_().ge_(rate).div_(1 - rate)

    def _project(self, batch: Batch, x_dict: Any, outputs: Parts) -> Tensor:
        """As in PyG, also a node type without edges passes its layer, which may be lazy."""
        projected = {}
        for name, x in x_dict.items():
            linear = self.proj[name]
            is_plain = name in batch.node_types and checked_parameters(_OP, name, linear, x)
            projected[name] = _dense.apply(linear, x) if is_plain else linear(x)
        reaches, schema = [set[int]() for _ in batch.xs], batch.graph.schema
        for source, destination in zip(schema.sources, schema.destinations, strict=True):
            reaches[source].add(destination)
            reaches[destination].add(destination)
        return outputs.cat([projected[name] for name in batch.node_types], reaches)
