"""The heterogeneous graph transformer.

PyG maps every key and value once for each edge type. But q · (k W) = (q Wᵀ) · k, and a sum of
values commutes with their map. So both are taken once for each pair of an edge type and a
destination that has an edge.
"""

from collections.abc import Sequence
from itertools import accumulate, compress
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import gelu
from torch_geometric.typing import Adj, EdgeType

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import cast, widened
from pyg_lib._runtime.modes import are_plain, autocast_dtype
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._observers import has_gradient_hooks, has_hooks, overrides
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._typed import Batch, TypedAttention, checked_parameters, first_rows, read_batch
from pyg_lib.nn.linear import HeteroDictLinear, HeteroLinear
from pyg_lib.ops import segment_matmul, typed_matmul
from pyg_lib.ops._aggregate.flat_graph import join
from pyg_lib.ops._aggregate.outputs import Outputs
from pyg_lib.ops._attention.heads import dot_heads, sum_heads
from pyg_lib.ops._attention.segments import Segments, softmax_by_id, take_rows, to_pairs
from pyg_lib.ops._relational.matmul import add_pairs

_OP = "HGTConv"
_Linears = tuple[Sequence[Tensor], Sequence[Tensor]]
"""The weights and the biases of the node types."""


class HGTConv(TypedAttention, torch_geometric.nn.HGTConv):
    """PyG's layer, without a row for each edge or a launch for each edge type."""

    _stock = torch_geometric.nn.HGTConv

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.k_rel.__class__ = self.v_rel.__class__ = HeteroLinear
        self.kqv_lin.__class__ = self.out_lin.__class__ = HeteroDictLinear

    def forward(
        self, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Adj]
    ) -> dict[str, Tensor | None]:
        return self._forward(x_dict, edge_index_dict)

    def _replaces_a_step(self) -> bool:
        own = overrides(self, self._stock, "_cat", "_construct_src_node_feat")
        return own or super()._replaces_a_step()

    def _read(self, x_dict: Any, edge_index_dict: Any) -> Batch | Obstacle:
        if not (_is_bare(self.k_rel) and _is_bare(self.v_rel) and hasattr(self.kqv_lin, "lins")):
            return obstacles.INNER
        if not edge_index_dict.keys() <= self.edge_types_map.keys():
            return obstacles.MISSING_TYPES
        present = [name for name in self.kqv_lin.lins if name in x_dict]
        if not edge_index_dict and present:
            no_edges = x_dict[present[0]].new_empty(2, 0, dtype=torch.int64)
            possible = (each for each in self.edge_types if {each[0], each[-1]} <= x_dict.keys())
            edge_index_dict = dict.fromkeys(possible, no_edges)
        outputs = [name for name in present if name in self.dst_node_types]
        others = [name for name in present if name not in self.dst_node_types]
        return read_batch(_OP, outputs, others, x_dict, edge_index_dict)

    def _run(self, batch: Batch, x_dict: Any, _: Any) -> dict[str, Tensor]:
        _size(self.kqv_lin, x_dict)
        rows, heads, kinds = batch.graph.output_rows, self.heads, len(self.edge_types)
        outputs, (first, last) = batch.node_types[: len(rows)], self._linears(batch)
        index, (input_ptr, first_relations, matrices) = batch.plan(
            [0, *accumulate(batch.graph.input_rows)],
            batch.first_relations(),
            [h * kinds + self.edge_types_map[e] for h in range(heads) for e in batch.edge_types],
        )
        if first is None:
            projected = self.kqv_lin(x_dict)
            x, joined = None, join([projected[name] for name in batch.node_types])
            key, query, value = joined.tensor_split(3, 1)
            query = take_rows(first_rows(query, sum(rows)), to_pairs(index))
        else:
            x = join(batch.xs)
            key, query, value = _project(x, input_ptr, first_relations, index, first)
        hidden = gelu(self._attend(batch, index, matrices, key, query, value))
        del key, query, value

        if x is None or last is None:
            outs = self.out_lin(dict(zip(outputs, hidden.split(rows), strict=True)))
            return {name: self._skip(name, outs[name], x_dict[name]) for name in outputs}
        skips = [self.skip[name] for name in outputs] if x.shape[1] == self.out_channels else []
        outs = _finish(hidden, x, input_ptr[: len(rows) + 1], rows, last, skips)
        return dict(zip(outputs, outs, strict=True))

    def _linears(self, batch: Batch) -> tuple[_Linears | None, _Linears | None]:
        """Of `kqv_lin` and of `out_lin`. None for one that must be called as it is."""
        first = last = None
        outputs = batch.node_types[: len(batch.graph.output_rows)]
        if _is_bare_dict(self.kqv_lin):
            lins, typed = self.kqv_lin.lins, zip(batch.node_types, batch.xs, strict=True)
            found = [checked_parameters(_OP, name, lins[name], x) for name, x in typed]
            first = _alike(found) if len({x.dtype for x in batch.xs}) == 1 else None
        is_watched = any(has_gradient_hooks(self.skip[name]) for name in outputs)
        if first is not None and _is_bare_dict(self.out_lin) and not is_watched:
            last = _alike([_dense.parameters_of(self.out_lin.lins[t], None) for t in outputs])
        fused = True, True, first, last
        for layer in compress((self.k_rel, self.v_rel, self.kqv_lin, self.out_lin), fused):
            obstacles.note(layer, None)
        return first, last

    def _attend(
        self, batch: Batch, index: PairIndex, matrices: Tensor, *operands: Tensor
    ) -> Tensor:
        """From the keys, the pairs' queries and the values. `matrices` has the place of each head
        and relation in `k_rel` and `v_rel`."""
        heads, width, edges = self.heads, self.out_channels // self.heads, index[:7]
        key, query, value = (each.unflatten(1, (heads, width)) for each in operands)
        types = matrices.view(heads, -1).index_select(1, index.relation()).T.flatten()

        def mapped(rows: Tensor, weight: Tensor) -> Tensor:
            return typed_matmul(rows.flatten(0, 1), types, weight).view(rows.shape)

        priors = torch.cat([self.p_rel["__".join(each)] for each in batch.edge_types])
        relation_ptr = index.pair_ptr.index_select(0, index.relation_ptr)
        relations = Segments(_OP, relation_ptr, index.source.shape[0])
        scores = dot_heads(key, mapped(query, self.k_rel.weight.mT), *edges)
        scores = scores * relations.spread(widened(priors) * width**-0.5)
        destination = index.destination.index_select(0, index.pair)
        weights = softmax_by_id(_OP, scores, destination, sum(batch.graph.output_rows))
        sums = sum_heads(weights, value, *edges)
        return add_pairs(mapped(sums, self.v_rel.weight).flatten(1), index)

    def _skip(self, name: str, out: Tensor, x: Tensor) -> Tensor:
        if out.shape[1] != x.shape[1]:
            return out
        share = self.skip[name].sigmoid()
        return torch.addcmul(share * out, 1 - share, x)


def _size(layer: Any, x_dict: Any) -> None:
    """Sizes a lazy layer before its call, or a checkpoint would recompute it by other steps."""
    if "_hook" in layer.__dict__ and len(layer._forward_pre_hooks) == 1:
        (initialize,) = layer._forward_pre_hooks.values()
        initialize(layer, (x_dict,))


def _project(
    x: Tensor, ptr: Tensor, first_relations: Tensor, index: PairIndex, linears: _Linears
) -> tuple[Tensor, Tensor, Tensor]:
    """A key and a value for each node, and a query for each pair."""
    x, outputs = cast(x, autocast_dtype(x)), first_relations.shape[0] - 1
    weights, biases = (torch.stack(tuple(each)).chunk(3, 1) for each in linears)
    key, value = (segment_matmul(x, ptr, weights[i].mT, biases[i]) for i in (0, 2))
    roots = first_rows(x, index.destination_ptr.shape[0] - 1)
    linear = first_rows(weights[1], outputs).mT, first_rows(biases[1], outputs)
    if index.destination.shape[0] < roots.shape[0]:  # In a sampled batch, few nodes have an edge.
        pair_ptr = index.relation_ptr.index_select(0, first_relations)
        return key, segment_matmul(take_rows(roots, to_pairs(index)), pair_ptr, *linear), value
    return (
        key,
        take_rows(segment_matmul(roots, ptr[: outputs + 1], *linear), to_pairs(index)),
        value,
    )


def _finish(
    hidden: Tensor, x: Tensor, ptr: Tensor, rows: list[int], linears: _Linears, skips: list[Tensor]
) -> Sequence[Tensor]:
    """The skip's gate goes into the weights, so that backward needs no copy of the product."""
    outputs, own = Outputs(len(rows)), [(output,) for output in range(len(rows))]
    weight, bias = (outputs.cat(each, own).unflatten(0, (len(rows), -1)) for each in linears)
    if not skips:
        return outputs.split(segment_matmul(hidden, ptr, weight.mT, bias), rows)
    share = outputs.cat(skips, own).sigmoid()[:, None]
    out = segment_matmul(hidden, ptr, (weight * share[:, None]).mT, bias * share)
    rest = Segments(_OP, ptr, out.shape[0]).spread(1 - share)
    return outputs.split(out + rest * first_rows(x, out.shape[0]), rows)


def _alike(found: list[Any]) -> _Linears | None:
    """If all are plain, with a bias and one shape and dtype."""
    if any(each is None or each[1] is None for each in found):
        return None
    weights, biases = zip(*found, strict=True)
    return (weights, biases) if len({(w.shape, w.dtype) for w in weights}) == 1 else None


def _is_bare(layer: Any) -> bool:
    """Whether a call of this `HeteroLinear` is one product and no more."""
    return (
        type(layer) is HeteroLinear
        and not (has_hooks(layer) or overrides(layer, HeteroLinear, "forward"))
        and layer._unfused_product is None
        and layer.bias is None
        and are_plain((layer.weight,))
    )


def _is_bare_dict(layer: Any) -> bool:
    is_ours = type(layer) is HeteroDictLinear
    return is_ours and not (has_hooks(layer) or overrides(layer, HeteroDictLinear, "forward"))
