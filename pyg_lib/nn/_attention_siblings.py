"""Finds the attention layers of many edge types that can run as one."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._runtime.autocast import autocast_dtype, autocast_sum_dtype
from pyg_lib._runtime.checks import check_features
from pyg_lib._runtime.modes import PLAIN_TYPES, are_plain
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._neighborhoods import Neighborhoods
from pyg_lib.nn._observers import has_global_hooks, has_gradient_hooks, own_hooks
from pyg_lib.nn.gat_conv import GATConv, GATv2Conv
from pyg_lib.nn.transformer_conv import TransformerConv
from pyg_lib.ops._attention.flat_attention import FlatAttention
from pyg_lib.ops._attention.flat_layer import Relation, Settings
from pyg_lib.ops._attention.flat_weights import Weights
from pyg_lib.ops._attention.operands import Score
from pyg_lib.ops._graph.record import BadGraph

FORWARDS = {kind: kind.forward for kind in (GATConv, GATv2Conv, TransformerConv)}

# With so many numbers along its edges, an edge type takes longer on a GPU than on the host.
_LARGE = 1 << 27


class _Member(NamedTuple):
    relation: Relation
    layer: Any
    graph: int
    is_pair: bool


class _Group(FlatAttention):
    """Large edge types that reach most of their nodes take turns. Joining would spare them no
    product, and they would share the cache."""

    def __init__(
        self, op: str, settings: Settings, members: Sequence[_Member], are_ends_alike: bool
    ) -> None:
        super().__init__(op, settings, [each.relation for each in members], are_ends_alike)
        self.members = members

    def run(self, values: Sequence[Any]) -> Sequence[Tensor]:
        if not self._is_large_and_dense(values):
            return super().run(values)
        totals: dict[Hashable, Tensor] = {}
        for member in self.members:
            out, key = self._alone(member, values), (member.relation.key, member.relation.root)
            totals[key] = totals[key] + out if key in totals else out
        return list(totals.values())

    def _is_large_and_dense(self, values: Sequence[Any]) -> bool:
        edges = sum([each.shape[1] for each in self.edges(values)])
        if edges * self.settings.heads * self.settings.width < _LARGE * len(self.members):
            return False
        ends = ((values[each.x], values[each.root]) for each, *_ in self.members)
        return edges >= 2 * sum(max(map(len, both)) for both in ends)

    def _alone(self, member: _Member, values: Sequence[Any]) -> Tensor:
        relation, layer, graph, is_pair = member
        x, root, loops = values[relation.x], values[relation.root], self.settings.adds_loops
        given = Neighborhoods(
            x, root, is_pair, values[graph], values[relation.edge_index], None,
            len(root), "sum", False, len(root) if loops else None,
        )  # fmt: skip
        obstacles.note(layer, None)
        try:
            return layer._alone(given)
        except BadGraph as error:
            raise BadGraph(f"{self.op}: in {relation.name}: {error}") from None


class AttentionSiblings:
    """Layers share a call if their settings, and the forms of their tensors, are the same."""

    def __init__(self, op: str, place: Callable[[Tensor], int]) -> None:
        self.op, self.place = op, place
        self.groups: dict[tuple[Settings, bool, Hashable], dict[int, _Member]] = {}

    def offer(
        self, number: int, name: object, layer: Any, args: Any, kwargs: Any, key: Hashable
    ) -> None:
        given = _read(layer, args, kwargs)
        if given is None or given.root is None:
            return
        x, root = given.x, given.root
        if (found := _weights_of(layer, x, root)) is None or not _fit(layer, found[1]):
            return
        score, weights = found
        of_roots = weights.value if weights.query is None else weights.query
        check_features(self.op, f"the sources of {name}", x, weights.value)
        check_features(self.op, f"the destinations of {name}", root, of_roots)
        dtype = out_dtype = autocast_dtype(x)
        if weights.att is not None:
            out_dtype = torch.promote_types(dtype, weights.att.dtype)
        out_dtype = autocast_sum_dtype(out_dtype, x)
        settings = Settings(
            *(score, layer.heads, layer.out_channels, bool(layer.concat), layer._dropout()),
            *(given.loops is not None, dtype, out_dtype),
        )
        ends = [(each.shape[1], each.dtype) for each in (x, root)]
        forms = *ends, x.device, weights.value.dtype, *(each is None for each in weights)
        places = Weights(*(None if each is None else self.place(each) for each in weights))
        relation = Relation(
            name, key, self.place(x), self.place(root), self.place(given.edge_index), places
        )
        member = _Member(relation, layer, self.place(given.graph), given.is_pair)
        self.groups.setdefault((settings, ends[0] == ends[1], forms), {})[number] = member

    def finish(self) -> tuple[list[FlatAttention], set[int]]:
        """With the numbers of the layers that they cover. One without a sibling is better alone."""
        groups = {key: group for key, group in self.groups.items() if len(group) > 1}
        calls: list[FlatAttention] = [
            _Group(self.op, settings, list(group.values()), are_ends_alike)
            for (settings, are_ends_alike, _), group in groups.items()
        ]
        return calls, set().union(*groups.values())


def _read(layer: Any, args: Any, kwargs: Any) -> Neighborhoods | None:
    """None if someone watches the call, or if it has a rare option."""
    kind, own = type(layer), layer.__dict__
    if FORWARDS.get(kind) is not kind.forward or "forward" in own:
        return None
    if any(own_hooks(own)) or has_global_hooks():
        return None
    if layer._reduction() != "sum" or layer.lin_edge is not None:
        return None
    try:
        given = layer._read("sum", *args, **kwargs)
    except (TypeError, BadGraph):  # The layer itself will say what is wrong with its arguments.
        return None
    if type(given) is not Neighborhoods or given.with_weights or given.edge_attr is not None:
        return None
    x, root = given.x, given.root
    if given.loops is not None and not (
        x is root and given.loops == x.shape[0] and given.graph.layout is torch.strided
    ):
        return None
    is_watched = has_gradient_hooks(x) or has_gradient_hooks(root)
    return given if are_plain((x, root, given.edge_index)) and not is_watched else None


def _weights_of(layer: Any, x: Tensor, root: Tensor) -> tuple[Score, Weights] | None:
    """None unless each `Linear` is one product and no more."""
    if type(layer) is TransformerConv:
        if layer.lin_beta is not None:
            return None
        skip = layer.lin_skip if layer.root_weight else None
        found = _parameters_of(
            (layer.lin_query, root), (layer.lin_key, x), (layer.lin_value, x), (skip, root)
        )
        score = Score("dot", layer.out_channels**-0.5, 0.0)
        if found is None:
            return None
        return score, Weights(*found[4:6], *found[:4])._replace(root=found[6], bias=found[7])

    if type(layer) is GATConv:
        linears = (layer.lin_src, layer.lin_dst) if layer.lin is None else (layer.lin, None)
        kind, att, query_att = "additive", layer.att_src, layer.att_dst
    else:
        is_shared = layer.lin_r is layer.lin_l
        if layer.share_weights and not is_shared:
            return None
        linears = layer.lin_l, None if is_shared else layer.lin_r
        kind, att, query_att = "gatv2", layer.att, None
    found = _parameters_of((layer.res, root), (linears[0], x), (linears[1], root))
    if found is None:
        return None
    res, res_bias, value, value_bias, query, query_bias = found
    unusual = (res_bias, value_bias, query_bias) if kind == "additive" else (res_bias,)
    if any(bias is not None for bias in unusual):
        return None
    weights = Weights(
        value, value_bias, query, query_bias, None, None, att, query_att, res, layer.bias
    )
    return Score(kind, None, float(layer.negative_slope)), weights


def _parameters_of(*calls: tuple[Any, Tensor]) -> tuple[Tensor | None, ...] | None:
    """The weight and bias of each `Linear` in a row, with None for those of an absent one.

    A lazy one may draw its weights here, so they come in the order of PyG's calls.
    """
    found: tuple[Tensor | None, ...] = ()
    for linear, x in calls:
        if (both := (None, None) if linear is None else _dense.parameters_of(linear, x)) is None:
            return None
        found += both
    return found


def _fit(layer: Any, weights: Weights) -> bool:
    """Whether they are plain and alike, and have the shapes that the layer's settings imply."""
    value, query = weights.value, weights.value if weights.query is None else weights.query
    heads, width = layer.heads, layer.out_channels
    rows, out = heads * width, heads * width if layer.concat else width
    of_x, of_root, att = (rows, value.shape[-1]), (rows, query.shape[-1]), (1, heads, width)
    shapes = of_x, (rows,), of_root, (rows,), of_x, (rows,), att, att, (out, of_root[1]), (out,)
    return all(
        type(each) in PLAIN_TYPES
        and (each.shape, each.dtype, each.device) == (shape, value.dtype, value.device)
        and not has_gradient_hooks(each)
        for each, shape in zip(weights, shapes, strict=True)
        if each is not None
    )
