"""The heterogeneous attention network: attention within each edge type, and then across them.

PyG keeps a row for each edge type and destination. Here only the pairs that have an edge get one.
"""

from itertools import chain, pairwise
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu
from torch_geometric.typing import Adj, EdgeType

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import cast, widened
from pyg_lib._runtime.modes import autocast_sum_dtype, without_autocast
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._observers import has_gradient_hooks
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._typed import Batch, TypedAttention, checked_parameters, first_rows, read_batch
from pyg_lib.ops._aggregate.outputs import Outputs
from pyg_lib.ops._attention.heads import dot_heads, sum_heads
from pyg_lib.ops._attention.segments import Segments, to_pairs
from pyg_lib.ops._relational.matmul import add_pairs

_OP = "HANConv"


class HANConv(TypedAttention, torch_geometric.nn.HANConv):
    """PyG's layer, without a row for each edge or a launch for each edge type."""

    _stock = torch_geometric.nn.HANConv

    def forward(
        self,
        x_dict: dict[str, Tensor],
        edge_index_dict: dict[EdgeType, Adj],
        return_semantic_attention_weights: bool = False,
    ) -> Any:
        return self._forward(x_dict, edge_index_dict, return_semantic_attention_weights)

    def _read(self, x_dict: Any, edge_index_dict: Any, _: Any) -> Any:
        """The batch, and the vectors for the source and the destination of each edge type."""
        if (found := _dense.parameters_of(self.k_lin, None)) is None or found[1] is None:
            return obstacles.INNER
        sources, destinations = ({each[end] for each in edge_index_dict} for end in (0, -1))
        outputs = [name for name in x_dict if name in destinations]
        others = [name for name in x_dict if name in sources and name not in destinations]
        batch = read_batch(_OP, outputs, others, x_dict, edge_index_dict)
        if isinstance(batch, Obstacle):
            return batch
        keys = map("__".join, batch.edge_types)
        vectors = [each for key in keys for each in (self.lin_src[key], self.lin_dst[key])]
        if len(outputs) > 1:
            watched = chain(vectors, batch.xs, self.proj.parameters())
            if any(map(has_gradient_hooks, watched)):
                return obstacles.INNER
        return batch, vectors

    def _run(self, given: Any, x_dict: Any, _: Any, with_weights: bool) -> Any:
        batch, vectors = given
        rows, into = batch.graph.output_rows, batch.graph.schema.destinations
        outputs, firsts = Outputs(len(rows)), batch.first_relations()
        x = self._project(batch, x_dict, outputs)
        att = outputs.cat(vectors, [(output,) for output in into for _ in range(2)])
        index, (output_ptr, nodes) = batch.plan(firsts, [max(rows[output], 1) for output in into])
        relations = Segments(_OP, index.relation_ptr, index.destination.shape[0])

        dtype = torch.promote_types(x.dtype, att.dtype)
        dtype = autocast_sum_dtype(dtype, x)
        with without_autocast():
            att = relations.spread(cast(att, dtype).view(len(into), -1))
            found = self._attend(cast(x, dtype), att, index, sum(rows)).relu()
        raw = _dense.apply(self.k_lin, found)
        with without_autocast():
            # A node without edges has a row of zeros. Its score is common to all edge types, so
            # the softmax lets us subtract it, and leave those nodes out.
            gains = widened(raw).tanh() - widened(cast(self.k_lin.bias, raw.dtype)).tanh()
            gains, q = (_unless_empty(each, outputs, rows) for each in (gains, self.q))
            scores = (relations.total(gains) * q).sum(1, keepdim=True) / nodes[:, None]
            shares = Segments(_OP, output_ptr, len(into)).softmax(scores)
            out = cast(add_pairs(found * relations.spread(shares), index), dtype)

        blank, names = dict.fromkeys(x_dict), batch.node_types[: len(rows)]
        out_dict = blank | dict(zip(names, outputs.split(out, rows), strict=True))
        if not with_weights:
            return out_dict
        counts = [end - start for start, end in pairwise(firsts)]
        each = zip(
            names, outputs.split(shares[:, 0].to(dtype, copy=True), counts), rows, strict=True
        )
        return out_dict, blank | {name: weights for name, weights, count in each if count}

    def _project(self, batch: Batch, x_dict: Any, outputs: Outputs) -> Tensor:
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

    def _attend(self, x: Tensor, att: Tensor, index: PairIndex, destinations: int) -> Tensor:
        """Each pair's weighted sum. `att` has its vectors for both ends."""
        shape, edges = (self.heads, self.out_channels // self.heads), index[:7]
        of_source, of_destination = att.unflatten(1, (2, *shape)).unbind(1)
        x, pairs = x.unflatten(1, shape), Segments(_OP, index.pair_ptr, index.source.shape[0])
        query = dot_heads(first_rows(x, destinations), of_destination, *to_pairs(index))
        scores = dot_heads(x, of_source, *edges) + pairs.spread(query)
        weights = pairs.softmax(leaky_relu(scores, self.negative_slope))
        return sum_heads(dropout(weights, self.dropout, self.training), x, *edges).flatten(1)


def _unless_empty(x: Tensor, outputs: Outputs, rows: list[int]) -> Tensor:
    """As in PyG, an output without rows gives the semantic attention no gradient."""
    if all(rows):
        return x
    filled = [output for output, count in enumerate(rows) if count]
    return outputs.cat([x], [filled]) if filled else x.detach()
