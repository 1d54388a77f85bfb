"""Finds the layers whose results change when a batch is padded, or cut to the needed rows."""

from collections.abc import Iterator

import torch
from torch.nn import Module
from torch.nn.modules.batchnorm import _BatchNorm
from torch_geometric import nn
from torch_geometric.nn import attention

_ALWAYS = (
    nn.GraphNorm,
    nn.GraphSizeNorm,
    nn.MeanSubtractionNorm,
    nn.PairNorm,
    nn.HANConv,  # It weighs the edge types by a mean over all nodes.
    nn.EquilibriumAggregation,  # Its energy is a mean over all rows.
    nn.LCMAggregation,  # Its tree is as deep as the batch's largest degree needs.
    nn.GPSConv,
    attention.PerformerAttention,
    attention.PolynormerAttention,
    attention.SGFormerAttention,
    nn.ASAPooling,
    nn.ClusterPooling,
    nn.DeepGraphInfomax,
    nn.DMoNPooling,
    nn.EdgePooling,
    nn.MemPooling,
    nn.PANPooling,
    nn.SAGPooling,
    nn.TopKPooling,
)
# These run along an axis of their input, and only their caller knows which.
_ALONG_AN_AXIS = (torch.nn.MultiheadAttention, torch.nn.RNNBase)


def find_row_statistics(model: Module) -> str | None:
    """Names the first module whose result for a row depends on rows that no edge joins to it.

    It knows torch's and PyG's modules and their subclasses, in their present mode: a `BatchNorm` in
    `eval()` only applies what it has learnt. Attention and recurrent modules count, unless they or
    a module around them has ``row_wise = True``. It cannot see into a model's own `forward`.
    """
    for name, module in _row_mixers(model, "", is_in_layer=False, is_row_wise=False):
        kind = type(module).__name__
        return f"{name[1:]!r} ({kind})" if name else kind
    return None


def _row_mixers(
    module: Module, name: str, is_in_layer: bool, is_row_wise: bool
) -> Iterator[tuple[str, Module]]:
    is_in_layer = is_in_layer or isinstance(module, nn.MessagePassing)
    is_row_wise = is_row_wise or _runs_within_rows(module)
    if (
        _takes_row_statistics(module)
        or (isinstance(module, nn.Aggregation) and not is_in_layer)
        or (isinstance(module, _ALONG_AN_AXIS) and not is_row_wise)
    ):
        yield name, module
    for key, child in module._modules.items():
        if child is not None:
            yield from _row_mixers(child, f"{name}.{key}", is_in_layer, is_row_wise)


def _runs_within_rows(module: Module) -> bool:
    """Along the layers of a row, or along its columns, or as the user declares."""
    kind = type(module)
    is_known = issubclass(kind, nn.JumpingKnowledge) or kind.__module__.startswith("torch_frame.")
    return is_known or vars(module).get("row_wise", getattr(kind, "row_wise", False)) is True


def _takes_row_statistics(module: Module) -> bool:
    if isinstance(module, _BatchNorm | nn.HeteroBatchNorm | nn.InstanceNorm):
        return module.training or module.running_mean is None
    if isinstance(module, torch.nn.InstanceNorm1d):  # Only what it learns is a mean over the rows.
        return module.training and module.track_running_stats
    if isinstance(module, nn.LayerNorm):
        return module.mode == "graph"
    if isinstance(module, nn.ChebConv):  # Otherwise it scales by the largest degree.
        return module.normalization is None
    return isinstance(module, _ALWAYS)
