"""PyG's heterogeneous layers on fused kernels. This package imports PyG."""

from pyg_lib.nn.convert import accelerate
from pyg_lib.nn.linear import HeteroDictLinear, HeteroLinear
from pyg_lib.nn.rgcn_conv import RGCNConv

__all__ = ["HeteroDictLinear", "HeteroLinear", "RGCNConv", "accelerate"]
