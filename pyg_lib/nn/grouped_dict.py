"""One call in place of a loop over the layers of each node type. Pickles name this module."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dtypes import FLOATS
from pyg_lib._runtime.modes import are_plain, autocast_dtype, is_intercepted
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._observers import has_global_hooks, has_gradient_hooks, own_hooks
from pyg_lib.ops import segment_matmul
from pyg_lib.ops._aggregate.joined import Parts
from pyg_lib.ops._reduce import primitives

# From this many layers on, a grouped call is faster than one for each. On a CPU it never is.
_FEWEST_GROUPED = {"cuda": 4}
_NORMS = {kind: kind.forward for kind in (torch.nn.LayerNorm, torch_geometric.nn.LayerNorm)}


class GroupedModuleDict(torch.nn.ModuleDict):
    """A `ModuleDict` that applies each key's layer to that key's tensor, with like layers as one.

    ``GroupedModuleDict(layers)(xs) == {key: layers[key](x) for key, x in xs.items()}``

    It shares the layers, so the parameters and the keys of the `state_dict` stay the same. It
    groups `Linear` layers of one shape, and `LayerNorm`s over one width: torch's, and PyG's
    with ``mode="node"``. Any other layer, or one with hooks, is called as it is.

    Example:
        >>> norms = GroupedModuleDict({key: torch.nn.LayerNorm(8) for key in ("user", "item")})
        >>> norms({"item": torch.ones(3, 8)})["item"].shape
        torch.Size([3, 8])
    """

    def forward(self, x_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The results have the keys of `x_dict`, in its order. Each key must have a layer."""
        layers: dict[str, Any] = self._modules
        if unknown := [key for key in x_dict if key not in layers]:
            raise KeyError(
                f"GroupedModuleDict: 'x_dict' must have keys among {list(layers)}, but it has "
                f"{unknown}"
            )
        outs: dict[str, Tensor] = {}
        if not (is_intercepted() or has_global_hooks()):
            alike: dict[Hashable, list[str]] = {}
            for key, x in x_dict.items():
                alike.setdefault(_kind_of(layers[key], x), []).append(key)
            is_mixed = alike.pop(None, None) is not None
            for keys in alike.values():
                xs = [x_dict[key] for key in keys]
                if len(keys) >= _FEWEST_GROUPED.get(xs[0].device.type, len(keys) + 1):
                    outs.update(zip(keys, _run([layers[key] for key in keys], xs), strict=True))
            obstacles.note(
                self, None if outs else obstacles.MIXED if is_mixed else obstacles.FEW_TYPES
            )
        return {key: outs[key] if key in outs else layers[key](x) for key, x in x_dict.items()}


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
    if (found := _dense.parameters_of(layer)) is not None:
        (weight, bias), eps = found, None
        fits = weight.shape[1] == x.shape[1]
    elif (found := _norm_parameters(layer)) is not None:
        (weight, bias), eps = found, layer.eps
        is_torchs = type(layer) is torch.nn.LayerNorm
        width = layer.normalized_shape if is_torchs else (layer.in_channels,)
        fits = width == x.shape[1:] and (is_torchs or layer.mode == "node")
    else:
        return None
    if not fits or any(
        p is not None and (p.device, autocast_dtype(p)) != (x.device, autocast_dtype(x))
        for p in (weight, bias)
    ):
        return None
    shape = None if weight is None else (weight.shape, weight.dtype)
    return eps, shape, bias is None, x.shape[1], x.dtype, x.device


def _norm_parameters(layer: Any) -> tuple[Any, Any] | None:
    """As `_dense.parameters_of`, for a `LayerNorm`."""
    if _NORMS.get(type(layer)) is not type(layer).forward:
        return None
    own = layer.__dict__
    if (
        "forward" in own
        or any(own_hooks(own))
        or not own["_parameters"].keys() >= {"weight", "bias"}
    ):
        return None
    found = own["_parameters"]["weight"], own["_parameters"]["bias"]
    return found if are_plain(found) and not any(map(has_gradient_hooks, found)) else None


def _run(layers: Sequence[Any], xs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    parts = Parts([x.shape[0] for x in xs])
    x = parts.cat(xs)
    ptr = kernels_for(x).planner.constants(list(accumulate(parts.rows, initial=0)), x)
    weight, bias = (
        None
        if layers[0]._parameters.get(name) is None
        else parts.stack([layer._parameters[name] for layer in layers])
        for name in ("weight", "bias")
    )
    if type(layers[0]) not in _NORMS:
        assert weight is not None
        return parts.split(segment_matmul(x, ptr, weight.mT, bias))

    out = torch.nn.functional.layer_norm(x, x.shape[1:], eps=layers[0].eps)
    grouping = ptr, len(x), len(xs), False, "GroupedModuleDict", "ptr"
    scale, shift = (None if p is None else primitives.spread(p, *grouping) for p in (weight, bias))
    if scale is not None:
        out = (out * scale if shift is None else torch.addcmul(shift, out, scale)).to(out.dtype)
    elif shift is not None:
        out = (out + shift).to(out.dtype)
    return parts.split(out)
