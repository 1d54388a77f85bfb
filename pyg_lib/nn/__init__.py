"""PyG's graph layers on fused kernels. This package imports PyG."""

from pyg_lib.nn.convert import accelerate
from pyg_lib.nn.fast_rgcn_conv import FastRGCNConv
from pyg_lib.nn.gat_conv import GATConv, GATv2Conv
from pyg_lib.nn.gcn_conv import GCNConv, LGConv
from pyg_lib.nn.gin_conv import GINConv
from pyg_lib.nn.grouped_dict import GroupedModuleDict
from pyg_lib.nn.han_conv import HANConv
from pyg_lib.nn.hetero_conv import HeteroConv
from pyg_lib.nn.hgt_conv import HGTConv
from pyg_lib.nn.linear import HeteroDictLinear, HeteroLinear
from pyg_lib.nn.reporting import report
from pyg_lib.nn.rgat_conv import RGATConv
from pyg_lib.nn.rgcn_conv import RGCNConv
from pyg_lib.nn.sage_conv import GraphConv, SAGEConv
from pyg_lib.nn.seeds import only_seeds
from pyg_lib.nn.transformer_conv import TransformerConv

__all__ = [
    "FastRGCNConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GraphConv",
    "GroupedModuleDict",
    "HANConv",
    "HGTConv",
    "HeteroConv",
    "HeteroDictLinear",
    "HeteroLinear",
    "LGConv",
    "RGATConv",
    "RGCNConv",
    "SAGEConv",
    "TransformerConv",
    "accelerate",
    "only_seeds",
    "report",
]
