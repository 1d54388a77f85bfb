"""PyG's neighbour loaders, which here sample and gather on a GPU too. This package imports PyG."""

from pyg_lib.loader.hgt import HGTLoader
from pyg_lib.loader.link import LinkNeighborLoader
from pyg_lib.loader.neighbor import NeighborLoader
from pyg_lib.loader.replay import ReplayedStep

__all__ = ["HGTLoader", "LinkNeighborLoader", "NeighborLoader", "ReplayedStep"]
