"""Turns PyG's layers into ours, in place."""

import warnings
from collections.abc import Iterable
from typing import TypeVar

import torch
import torch_geometric.nn

from pyg_lib.nn.copies import fuse_copies
from pyg_lib.nn.fast_rgcn_conv import FastRGCNConv
from pyg_lib.nn.gat_conv import GATConv, GATv2Conv
from pyg_lib.nn.gcn_conv import GCNConv, LGConv
from pyg_lib.nn.gin_conv import GINConv
from pyg_lib.nn.grouped_dict import GroupedModuleDict
from pyg_lib.nn.han_conv import HANConv
from pyg_lib.nn.hetero_conv import HeteroConv
from pyg_lib.nn.hgt_conv import HGTConv
from pyg_lib.nn.linear import HeteroDictLinear, HeteroLinear
from pyg_lib.nn.rgat_conv import RGATConv
from pyg_lib.nn.rgcn_conv import RGCNConv
from pyg_lib.nn.sage_conv import GraphConv, SAGEConv
from pyg_lib.nn.transformer_conv import TransformerConv

_Model = TypeVar("_Model", bound=torch.nn.Module)
_Excluded = torch.nn.Module | type[torch.nn.Module]

_LAYERS = (
    *(SAGEConv, GraphConv, GCNConv, GINConv, LGConv, RGCNConv, FastRGCNConv),
    *(GATConv, GATv2Conv, TransformerConv),
    *(HGTConv, HANConv, RGATConv),
    *(HeteroLinear, HeteroDictLinear),
)
FUSED: dict[type, type[torch.nn.Module]] = {
    getattr(torch_geometric.nn, kind.__name__): kind for kind in (*_LAYERS, HeteroConv)
}


def accelerate(model: _Model, exclude: _Excluded | Iterable[_Excluded] = ()) -> _Model:
    """Puts the graph layers of `model` on fused kernels, with the results of PyG.

    Only a layer's class changes, so its parameters, its hooks and any optimizer stay valid. In a
    `to_hetero` model, the calls of each layer's copies also become one. Subclasses of PyG's layers
    are left alone. Warns if the model has nothing to fuse; `report` says why.

    Args:
        model: Any module.
        exclude: Modules or classes to leave alone, with all that they contain.

    Returns:
        `model` itself.

    Raises:
        TypeError: If `model` is no module, or `exclude` holds anything but modules and their
            classes.
        ValueError: If an excluded module is no part of `model`.

    Examples:
        >>> from torch_geometric.nn import GraphSAGE
        >>> model = GraphSAGE(4, 8, num_layers=2)
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[1, 2], [0, 0]])
        >>> before = model(x, edge_index)
        >>> type(accelerate(model).convs[0])
        <class 'pyg_lib.nn.sage_conv.SAGEConv'>
        >>> torch.allclose(model(x, edge_index), before, atol=1e-5)
        True
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"accelerate: 'model' must be a torch.nn.Module, but it is {model!r}")
    spared = _spared(model, exclude)
    modules = [module for module in model.modules() if module not in spared]
    for module in modules:
        if type(module) in FUSED:
            module.__class__ = FUSED[type(module)]
            if isinstance(module, RGCNConv):
                module.cached, module._cached_plan = getattr(module, "cached", False), None
                module._read_counts()
    for module in modules:
        if isinstance(module, torch.fx.GraphModule):
            fuse_copies(module, spared)
    if not any(isinstance(module, (*_LAYERS, GroupedModuleDict)) for module in model.modules()):
        warnings.warn(
            f"accelerate: found no layer to fuse in this {type(model).__name__}. "
            "print(pyg_lib.nn.report(model)) says why",
            stacklevel=2,
        )
    return model


def _spared(
    model: torch.nn.Module, exclude: _Excluded | Iterable[_Excluded]
) -> set[torch.nn.Module]:
    is_one = isinstance(exclude, torch.nn.Module | type | str) or not isinstance(exclude, Iterable)
    modules, tops = set(model.modules()), set[torch.nn.Module]()
    for each in [exclude] if is_one else exclude:  # type: ignore[union-attr]
        if isinstance(each, type) and issubclass(each, torch.nn.Module):
            # One of our classes stands for the stock class that would become it.
            kinds = each, *(stock for stock, ours in FUSED.items() if ours is each)
            tops.update(module for module in modules if isinstance(module, kinds))
        elif not isinstance(each, torch.nn.Module):
            raise TypeError(
                f"accelerate: 'exclude' must hold modules or their classes, but it holds {each!r}"
            )
        elif each not in modules:
            raise ValueError(
                f"accelerate: 'exclude' holds a {type(each).__name__} that is no part of 'model'"
            )
        else:
            tops.add(each)
    return {module for top in tops for module in top.modules()}
