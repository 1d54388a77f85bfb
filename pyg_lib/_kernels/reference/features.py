"""Takes rows with one torch op for each tensor, on the device where it lies."""

from collections.abc import Sequence

import torch
from torch import Tensor


def take_rows(outs: Sequence[Tensor], sources: Sequence[Tensor], ids: Sequence[Tensor]) -> None:
    for out, source, index in zip(outs, sources, ids, strict=True):
        if source.device == out.device:
            torch.index_select(source, 0, index, out=out)
        else:
            out.copy_(source.index_select(0, index.cpu()))


def lock_pages(device: torch.device, address: int, size: int) -> bool:
    return False


def unlock_pages(device: torch.device, address: int) -> None:
    """None were locked."""
