"""Where a loader keeps its graph and its attributes."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch_geometric.data import Data, HeteroData

from pyg_lib.loader import _adjacency as adjacency
from pyg_lib.loader._leaves import tensors_in
from pyg_lib.loader._schema import Source

CPU = torch.device("cpu")


class Placement(NamedTuple):
    device: torch.device | None
    """Of the batches. Without one, ids are on the CPU and each attribute stays where it is."""
    keep_on_host: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, op: str, data: Source, device: torch.device | str | int | None, names: Collection[str]
    ) -> "Placement":
        names = frozenset([names] if isinstance(names, str) else names)
        stores = data.stores if isinstance(data, Data | HeteroData) else []
        known = {"edge_index", *(name for store in stores for name in store)}
        if not names <= known:
            raise ValueError(
                f"{op}: 'keep_on_host' must name attributes among {sorted(known)}, but it has "
                f"{sorted(names - known)}"
            )
        if device is None:
            edges = [store.get(name) for store in stores for name in adjacency.NAMES]
            return cls(
                next((each.device for each in tensors_in(edges) if each.is_cuda), None), names
            )
        device = torch.device(device)
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(
                f"{op}: 'device' is {device}, but torch finds {torch.cuda.device_count()} GPUs"
            )
        return cls(torch.empty(0, device=device).device, names)  # With its index.

    @property
    def gpu(self) -> torch.device | None:
        return self.device if self.device and self.device.type == "cuda" else None

    def spare_bytes(self) -> float:
        """How much of the device a loader may still fill. The rest is for the model."""
        if (gpu := self.gpu) is None:
            return float("inf")
        cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
        return (torch.cuda.mem_get_info(gpu)[0] + cached) / 2

    def for_graph(self, size: int) -> torch.device:
        """The device for so many bytes of a graph."""
        may_move = self.keep_on_host.isdisjoint(adjacency.NAMES)
        return self.gpu if self.gpu and may_move and size <= self.spare_bytes() else CPU
