"""Finds the layers whose results change when a batch is padded, or cut to the needed rows."""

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
    nn.GPSConv,
    attention.PerformerAttention,
    attention.PolynormerAttention,
    attention.SGFormerAttention,
    nn.ASAPooling,
    nn.ClusterPooling,
    nn.EdgePooling,
    nn.MemPooling,
    nn.PANPooling,
    nn.SAGPooling,
    nn.TopKPooling,
)


def find_row_statistics(model: Module) -> str | None:
    """Names the first module whose result for a row depends on rows that no edge joins to it.

    It knows torch's and PyG's modules and their subclasses, in their present mode: a `BatchNorm` in
    `eval()` only applies what it has learnt. It cannot see into a model's own `forward`.
    """
    for name, module in model.named_modules():
        if _takes_row_statistics(module):
            kind = type(module).__name__
            return f"{name!r} ({kind})" if name else kind
    return None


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
