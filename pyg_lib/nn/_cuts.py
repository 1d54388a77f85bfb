"""Cuts the arguments of a graph layer down to what some of its destinations need."""

import functools
import inspect
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing

from pyg_lib.nn._hops import Hops, NeedsAllRows
from pyg_lib.nn._siblings import Call
from pyg_lib.nn.copies import Copies
from pyg_lib.nn.gat_conv import GATConv
from pyg_lib.nn.gcn_conv import GCNConv, LGConv
from pyg_lib.nn.hetero_conv import HeteroConv
from pyg_lib.nn.hgt_conv import HGTConv
from pyg_lib.nn.rgat_conv import RGATConv

_PER_EDGE = "edge_weight", "edge_attr", "edge_type"
_TAKE_NO_PAIRS = GCNConv, LGConv, RGATConv, HGTConv
# From so many numbers saved for each node type, a cut repays its calls. Below that, a GPU mostly
# waits for the host anyway.
_LEAST_SAVED = {"cuda": 1 << 25, "cpu": 1 << 15}
_USUAL_WIDTH = 256

_dicts_of = operator.itemgetter("x_dict", "edge_index_dict")

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Use(NamedTuple):
    """One edge type's part of a call."""

    layer: Any
    named: dict[str, Any]
    hops: Hops
    source: Tensor
    destination: Tensor


class Cut:
    """Of one call, whose results are read up to `reach` hops from the seeds."""

    def __init__(
        self, batch: Mapping[int, Hops], reach: int, module: Any, given: Arguments
    ) -> None:
        """`batch` has each edge type under the `id` of its edges."""
        self.module, self.given, self.calls = module, given, _calls_of(module, *given)
        self.uses = [_read(batch, call) for call in self.calls]
        layers = [use.layer for use in self.uses]
        # The weight of an edge then follows its source's degree, which lies one hop further.
        reach += any(isinstance(each, GCNConv | LGConv) and each.normalize for each in layers)
        self.reach = reach + 1
        self.has_pairs = not any(isinstance(each, _TAKE_NO_PAIRS) for each in layers)
        self._slices: dict[tuple[int, int, bool], Tensor] = {}

    def pays(self, width: int) -> bool:
        if not self.uses or not all(map(self._allows_it, self.uses)):
            return False
        saved = {id(x): x.shape[0] - self._outputs(hops) for *_, hops, _, x in self.uses}
        return _repays(saved.values(), width, self.uses[0].source)

    def arguments(self) -> Arguments:
        cut = [self._cut(use) for use in self.uses]
        if isinstance(self.module, HGTConv):
            x_dict, edge_index_dict = map(dict, _dicts_of(_name(self.module, *self.given)))
            for key, named in zip(list(edge_index_dict), cut, strict=True):
                (x_dict[key[0]], x_dict[key[-1]]), edge_index_dict[key] = named.values()
            return (x_dict, edge_index_dict), {}
        if isinstance(self.module, Copies):
            pairs = zip(self.calls, cut, strict=True)
            return ([(call.name, (), named, call.total) for call, named in pairs],), {}
        if isinstance(self.module, HeteroConv):
            dicts: dict[str, dict[object, Any]] = {}
            for call, named in zip(self.calls, cut, strict=True):
                for name, value in named.items():
                    dicts.setdefault(f"{name}_dict", {})[call.name] = value
            return (), dicts
        return (), cut[0]

    def pad(self, result: Any) -> Any:
        """So that the model's own code meets the shapes that it expects."""
        like = {
            call.total: use.destination for call, use in zip(self.calls, self.uses, strict=True)
        }
        if isinstance(result, Tensor):
            return _padded(result, like[None])
        if isinstance(self.module, HGTConv):
            like = _name(self.module, *self.given)["x_dict"]
        return {key: _padded(out, like[key]) for key, out in result.items()}

    def _allows_it(self, use: _Use) -> bool:
        layer, named, hops, *_ = use
        if self.reach >= len(hops.edges) or named.get("return_attention_weights") is not None:
            return False
        # Without any edge, PyG gives None for the gradients of `lin_edge`.
        has_lin_edge = isinstance(layer, GATConv) and layer.lin_edge is not None
        return not (has_lin_edge and hops.edges[self.reach] == 0 < hops.edges[-1])

    def _outputs(self, hops: Hops) -> int:
        return hops.destinations[self.reach - self.has_pairs]

    def _cut(self, use: _Use) -> dict[str, Any]:
        hops, edges = use.hops, use.hops.edges[self.reach]
        source = self._first(use.source, hops.sources[self.reach])
        root = self._first(use.destination, hops.destinations[self.reach])
        if self.has_pairs:
            root = self._first(root, self._outputs(hops), as_view=True)
        cut = {name: x[:edges] for name in _PER_EDGE if (x := use.named.get(name)) is not None}
        if use.named.get("size") is not None:
            cut["size"] = source.shape[0], root.shape[0]
        is_pair = self.has_pairs or not isinstance(use.named["x"], Tensor)
        cut["x"] = (source, root) if is_pair else source
        return use.named | cut | {"edge_index": hops.edge_index[:, :edges]}

    def _first(self, x: Tensor, rows: int, as_view: bool = False) -> Tensor:
        """A layer's memo holds as long as the same arguments are one tensor. So each slice is made
        once, and a destination never happens to be its source. `pad` needs a row to copy."""
        rows = max(rows, 1)
        if (key := (id(x), rows, as_view)) not in self._slices:
            self._slices[key] = x[:rows] if as_view or rows < x.shape[0] else x
        return self._slices[key]


def hidden_width(model: Module) -> int:
    """A guess, from its first graph layer."""
    layer: Any = next((each for each in model.modules() if isinstance(each, MessagePassing)), None)
    if not isinstance(width := getattr(layer, "out_channels", None), int):
        return _USUAL_WIDTH
    return width * layer.heads if getattr(layer, "concat", False) else width


def is_too_small(batch: Data | HeteroData, width: int) -> bool:
    """Whether no cut could pay. That is quicker to tell than whether one is allowed."""
    counts = [store.get("num_sampled_nodes") for store in batch.node_stores]
    edges = next((store.get("edge_index") for store in batch.edge_stores), None)
    if edges is None or any(each is None for each in counts):
        return False
    return not _repays([sum(each[1:]) for each in counts], width, edges)


def _repays(rows_of_types: Collection[int], width: int, like: Tensor) -> bool:
    least = _LEAST_SAVED["cuda" if like.is_cuda else "cpu"]
    return sum(rows_of_types) * width >= len(rows_of_types) * least


def _calls_of(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Call]:
    """Each with the key of its result as the `total`."""
    if isinstance(module, HeteroConv):
        return module._calls(args, kwargs, adds_up=True)
    if isinstance(module, Copies):
        return [Call(key, module[key], *rest) for key, *rest in args[0]]
    if isinstance(module, HGTConv):
        xs, edges = _dicts_of(_name(module, args, kwargs))
        return [
            Call(
                key, module, (), {"x": (xs.get(key[0]), xs.get(key[-1])), "edge_index": e}, key[-1]
            )
            for key, e in edges.items()
        ]
    return [Call(None, module, args, kwargs, None)]


def _read(batch: Mapping[int, Hops], call: Call) -> _Use:
    layer, kind = call.layer, type(call.layer).__name__
    named = call.kwargs if isinstance(layer, HGTConv) else _name(layer, call.args, call.kwargs)
    x, hops = named.get("x", ()), batch.get(id(named.get("edge_index")))
    if hops is None or (isinstance(layer, GCNConv) and layer.cached):
        raise NeedsAllRows(f"a {kind} runs on other edges than the batch's own edge_index")
    if hops.joins_two_types and getattr(layer, "add_self_loops", False):
        raise NeedsAllRows(f"the self-loops of a {kind} join unrelated nodes of two types")
    source, destination = x if type(x) in (tuple, list) and len(x) == 2 else (x, x)
    size = hops.sources[-1], hops.destinations[-1]
    lengths = [(source, size[0]), (destination, size[1])]
    lengths += [
        (each, hops.edges[-1]) for name in _PER_EDGE if (each := named.get(name)) is not None
    ]
    if tuple(named.get("size") or size) != size or not all(
        isinstance(each, Tensor) and each.dim() <= 2 and each.shape[:1] == (length,)
        for each, length in lengths
    ):
        raise NeedsAllRows(f"the arguments of a {kind} lack a row for each node or edge counted")
    return _Use(layer, named, hops, source, destination)


def _name(layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_parameters_of(type(layer).forward), args, strict=False), **kwargs)


@functools.cache
def _parameters_of(forward: Any) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]


def _padded(out: Tensor, like: Tensor) -> Tensor:
    """With copies of a row. Zeros could become NaN, as in x / |x|, and reach a later gradient."""
    missing = like.shape[0] - out.shape[0]
    return torch.cat([out, out.detach()[:1].expand(missing, *out.shape[1:])]) if missing else out
