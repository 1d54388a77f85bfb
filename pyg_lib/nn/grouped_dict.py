"""One call in place of a loop over the layers of each node type. Pickles name this module."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor

from pyg_lib._runtime.autocast import autocast_dtype, autocast_sum_dtype
from pyg_lib._runtime.dtypes import FLOATS
from pyg_lib._runtime.modes import are_plain, is_intercepted
from pyg_lib._runtime.pick import Pick, picker
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._memo import Places, recall
from pyg_lib.nn._observers import has_global_hooks, has_gradient_hooks
from pyg_lib.ops._aggregate.flat_conv import flat_conv
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, Schema
from pyg_lib.ops._aggregate.flat_layer import FlatConv, Operands
from pyg_lib.ops._aggregate.grouped_norm import GroupedNorm

_OP = "GroupedModuleDict"
_Run = Callable[[Sequence[Tensor]], Sequence[Tensor]]

# From this many layers on, a grouped call takes fewer launches. A CPU has none to save.
_FEWEST_GROUPED = {"cuda": 4}
_NORMS = {kind: kind.forward for kind in (torch.nn.LayerNorm, torch_geometric.nn.LayerNorm)}
_KINDS = {*_NORMS, *_dense.LINEARS}


class GroupedModuleDict(torch.nn.ModuleDict):
    """A `ModuleDict` that applies each key's layer to that key's tensor, with like layers as one.

    It takes the place of this loop::

        out = {key: layers[key](x) for key, x in x_dict.items()}

    The argument is that of `torch.nn.ModuleDict`. It shares the layers, so the parameters and the
    keys of the `state_dict` stay the same. On a GPU it groups four or more `Linear` layers of one
    shape, or `LayerNorm`s over one width: torch's, and PyG's with ``mode="node"``. Any other layer,
    or one with hooks, is called as it is.

    Shape:
        - `x_dict`: what each layer takes. Only matrices [rows, width] are grouped.
        - Result: what each layer gives, with the keys of `x_dict` in their order.

    Raises:
        KeyError: If a key of `x_dict` has no layer.

    Examples:
        >>> norms = GroupedModuleDict({key: torch.nn.LayerNorm(8) for key in ("user", "item")})
        >>> norms({"item": torch.ones(3, 8)})["item"].shape
        torch.Size([3, 8])
    """

    def forward(self, x_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        layers: dict[str, Any] = self._modules
        if not x_dict.keys() <= layers.keys():
            raise KeyError(
                f"{_OP}: 'x_dict' must have keys among {list(layers)}, but it has "
                f"{[key for key in x_dict if key not in layers]}"
            )
        outs = {} if is_intercepted() or has_global_hooks() else self._run_groups(x_dict)
        return {key: outs[key] if key in outs else layers[key](x) for key, x in x_dict.items()}

    def _run_groups(self, x_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        layers = self._modules
        (groups, obstacle), values = recall(
            self,
            _KINDS,
            layers.values(),
            (tuple(layers), tuple(x_dict), *_FEWEST_GROUPED.items()),
            list(x_dict.values()),
            lambda places: _read(layers, x_dict, places),
        )
        obstacles.note(self, obstacle)
        outs: dict[str, Tensor] = {}
        for keys, operands, run in groups:
            outs.update(zip(keys, run(operands(values)), strict=True))
        return outs


def _read(
    layers: dict[str, Any], x_dict: Mapping[str, Tensor], places: Places
) -> tuple[list[tuple[list[str], Pick, _Run]], obstacles.Obstacle | None]:
    """The keys of each group, with its operands and its op."""
    alike: dict[Hashable, list[str]] = {}
    for key, x in x_dict.items():
        alike.setdefault(_kind_of(layers[key], x), []).append(key)
    is_mixed = alike.pop(None, None) is not None
    groups = []
    for keys in alike.values():
        xs = [x_dict[key] for key in keys]
        if len(keys) < _FEWEST_GROUPED.get(xs[0].device.type, len(keys) + 1):
            continue
        weights, biases = (
            [p for key in keys if (p := layers[key]._parameters[name]) is not None]
            for name in ("weight", "bias")
        )
        layer = layers[keys[0]]
        run = _norms(xs, layer.eps) if type(layer) in _NORMS else _products(xs, weights, biases)
        groups.append((keys, picker(map(places.of, xs + weights + biases)), run))
    return groups, None if groups else obstacles.MIXED if is_mixed else obstacles.FEW_TYPES


def _products(xs: list[Tensor], weights: list[Tensor], biases: list[Tensor]) -> _Run:
    """`Linear` layers are the roots of a graph without edges."""
    each = list(range(len(xs)))
    operands, dtype = Operands(xs, (), weights, biases), autocast_dtype(xs[0])
    conv = FlatConv(Schema(_OP), "sum", operands, len(each), each, each[: len(biases)], dtype)

    def run(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        rows = [x.shape[0] for x in tensors[: len(each)]]
        return flat_conv(conv, FlatGraph(conv.schema, rows, rows), tensors)

    return run


def _norms(xs: list[Tensor], eps: float) -> _Run:
    return GroupedNorm(_OP, len(xs), eps, autocast_sum_dtype(xs[0].dtype, xs[0])).run


def _kind_of(layer: Any, x: Any) -> Hashable:
    """What must be equal for layers to run as one. None if this one cannot."""
    if (
        x is None
        or not are_plain((x,))
        or x.dim() != 2
        or x.dtype not in FLOATS
        or has_gradient_hooks(x)
    ):
        return None
    if (found := _dense.parameters_of(layer, x)) is not None:
        (weight, bias), eps = found, None
        fits = weight.shape[1:] == x.shape[1:]
    elif (found := _dense.weight_and_bias(layer, _NORMS)) is not None and are_plain(found):
        (weight, bias), eps = found, layer.eps
        is_torchs = type(layer) is torch.nn.LayerNorm
        width = layer.normalized_shape if is_torchs else (layer.in_channels,)
        fits = width == x.shape[1:] and (is_torchs or layer.mode == "node")
        fits = fits and (weight is None or weight.shape == width)
    else:
        return None
    if bias is not None and (weight is None or bias.shape != weight.shape[:1]):
        return None
    if not fits or any(
        p is not None and (p.device, autocast_dtype(p)) != (x.device, autocast_dtype(x))
        for p in (weight, bias)
    ):
        return None
    shape = None if weight is None else (weight.shape, weight.dtype)
    return eps, shape, bias is None, x.shape[1], x.dtype, x.device
