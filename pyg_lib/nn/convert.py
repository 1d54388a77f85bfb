"""Turns PyG's layers into ours, in place."""

import warnings
from typing import TypeVar

import torch
import torch_geometric.nn

from pyg_lib.nn.linear import HeteroDictLinear, HeteroLinear
from pyg_lib.nn.rgcn_conv import RGCNConv

_Model = TypeVar("_Model", bound=torch.nn.Module)

_FUSED: dict[type, type[torch.nn.Module]] = {
    torch_geometric.nn.HeteroLinear: HeteroLinear,
    torch_geometric.nn.HeteroDictLinear: HeteroDictLinear,
    torch_geometric.nn.RGCNConv: RGCNConv,
}


def accelerate(model: _Model) -> _Model:
    """Puts every `HeteroLinear`, `HeteroDictLinear` and `RGCNConv` in `model` on fused kernels.

    Only a layer's class changes, so its parameters, its hooks and any optimizer stay valid.
    Subclasses of PyG's layers are left alone. Warns if the model has nothing to convert.

    Returns:
        `model` itself.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"accelerate: 'model' must be a torch.nn.Module, but it is {model!r}")
    for module in model.modules():
        if type(module) in _FUSED:
            module.__class__ = _FUSED[type(module)]
            if isinstance(module, RGCNConv):
                module.cached, module._cached_plan = getattr(module, "cached", False), None
                module._read_counts()
    if not any(isinstance(module, tuple(_FUSED.values())) for module in model.modules()):
        warnings.warn(
            f"accelerate: found no HeteroLinear, HeteroDictLinear or RGCNConv in this "
            f"{type(model).__name__}. Subclasses of them are not converted",
            stacklevel=2,
        )
    return model
