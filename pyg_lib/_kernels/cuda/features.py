"""Takes the rows of many tensors in one launch, from the GPU's memory or the host's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_lib._kernels import loader

# On an H100, 16 fill the bus. More than 32 are slower, and hold SMs that the model could use.
_HOST_BLOCKS = 24


def take_rows(outs: Sequence[Tensor], sources: Sequence[Tensor], ids: Sequence[Tensor]) -> None:
    count = len(outs)
    loader.load("cuda").take_rows(_HOST_BLOCKS, count, *outs, count, *sources, count, *ids)


def lock_pages(device: torch.device, address: int, size: int) -> bool:
    return bool(loader.load("cuda").lock_pages(device.index, address, size))


def unlock_pages(device: torch.device, address: int) -> None:
    loader.load("cuda").unlock_pages(device.index, address)
