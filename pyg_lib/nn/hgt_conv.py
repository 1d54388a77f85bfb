"""The heterogeneous graph transformer."""

from itertools import accumulate, compress
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import gelu
from torch_geometric.typing import Adj, EdgeType

from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.modes import are_plain
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._observers import has_gradient_hooks, has_hooks, overrides
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._typed import Batch, TypedAttention, checked_parameters, read_batch
from pyg_lib.nn.linear import HeteroDictLinear, HeteroLinear
from pyg_lib.ops._aggregate.joined import join
from pyg_lib.ops._attention.hgt import Linears, attend, finish, project, split

_OP = "HGTConv"


class HGTConv(TypedAttention, torch_geometric.nn.HGTConv):
    """The heterogeneous graph transformer's layer, with all edge types run as one.

    Node i attends to all its sources j at once, where r is the type of their edge::

        k[i], q[i], v[i] = kqv_lin[type(i)](x[i])
        a[i, j] = softmax_j(p_rel[r] q[i] · k_rel[r](k[j]) / sqrt(out_channels / heads))
        h[i] = out_lin[type(i)](gelu(sum_j a[i, j] v_rel[r](v[j])))
        out[i] = s h[i] + (1 - s) x[i],  s = sigmoid(skip[type(i)])

    Each head has its own `a`, and s is 1 where `x` has another width than `h`. The arguments and
    the `state_dict` are those of PyG's `HGTConv`.

    Shape:
        - `x_dict`: [nodes, in_channels] for each node type.
        - `edge_index_dict`: [2, edges] for each edge type, in any order.
        - Result: [nodes, out_channels] for each node type that is a destination in `metadata`.

    Raises:
        ValueError: If an `edge_index` is not [2, edges] integers.
        IndexError: If an id lies beyond its node type.
        RuntimeError: If a node type's features have the wrong width.

    Examples:
        >>> buys = ("user", "buys", "item")
        >>> conv = HGTConv(8, 4, (["user", "item"], [buys]), heads=2)
        >>> x_dict = {"user": torch.randn(3, 8), "item": torch.randn(2, 8)}
        >>> conv(x_dict, {buys: torch.tensor([[0, 1, 2], [0, 0, 1]])})["item"].shape
        torch.Size([2, 4])
    """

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
        _dense.size_lazy(self.kqv_lin, x_dict)
        rows, heads, kinds = batch.graph.output_rows, self.heads, len(self.edge_types)
        outputs, (first, last) = batch.node_types[: len(rows)], self._linears(batch)
        index, (input_ptr, first_relations, matrices) = batch.plan(
            [0, *accumulate(batch.graph.input_rows)],
            batch.first_relations(),
            [h * kinds + self.edge_types_map[e] for e in batch.edge_types for h in range(heads)],
        )
        if first is None:
            projected = self.kqv_lin(x_dict)
            x = None
            key, query, value = split(join([projected[name] for name in batch.node_types]), index)
        else:
            with without_autocast():  # Its `cat` refuses the other type of 16 bits.
                x = join(batch.xs)
            key, query, value = project(x, input_ptr, first_relations, index, first)
        priors = torch.cat([self.p_rel["__".join(each)] for each in batch.edge_types])
        maps = self.k_rel.weight, self.v_rel.weight
        hidden = gelu(attend(index, matrices, priors, key, query, value, *maps))
        del key, query, value

        if x is None or last is None:
            outs = self.out_lin(dict(zip(outputs, hidden.split(rows), strict=True)))
            return {name: self._skip(name, outs[name], x_dict[name]) for name in outputs}
        skips = [self.skip[name] for name in outputs] if x.shape[1] == self.out_channels else []
        outs = finish(hidden, x, input_ptr[: len(rows) + 1], rows, last, skips)
        return dict(zip(outputs, outs, strict=True))

    def _linears(self, batch: Batch) -> tuple[Linears | None, Linears | None]:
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

    def _skip(self, name: str, out: Tensor, x: Tensor) -> Tensor:
        if out.shape[1] != x.shape[1]:
            return out
        share = self.skip[name].sigmoid()
        return torch.addcmul(share * out, 1 - share, x)


def _alike(found: list[Any]) -> Linears | None:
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
