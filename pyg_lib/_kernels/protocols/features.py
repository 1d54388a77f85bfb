"""The rows of a batch's attributes."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor


class Features(Protocol):
    def take_rows(
        self, outs: Sequence[Tensor], sources: Sequence[Tensor], ids: Sequence[Tensor]
    ) -> None:
        """Each ``out[:] = source[ids]``, for at least one, and with int64 ids.

        All is contiguous and on one device, except that a source may have gaps between its rows,
        and lie in page-locked host memory.
        """

    def lock_pages(self, device: torch.device, address: int, size: int) -> bool:
        """Lets `device` read so many bytes of host memory, and tells whether that worked."""

    def unlock_pages(self, device: torch.device, address: int) -> None:
        """Once `device` has finished its work."""
