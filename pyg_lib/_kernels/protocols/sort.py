"""Sorting, and the checks of ids. Keys and ids are contiguous vectors of int32 or int64."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

Label = tuple[str, str]
"""The names of an op and of its argument, for errors."""


class Sort(Protocol):
    def counting_sort(self, keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
        """`ptr` and `order` in int32: key k has the rows ``order[ptr[k]:ptr[k + 1]]``, in order."""

    def stable_sort(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Keys of any integer dtype and stride in ascending order, and their rows."""


class Ids(Protocol):
    """A bad id raises. CUDA kernels trip a device assertion instead, unless `debug` is on."""

    def vet(self, check: Callable[..., None], *arguments: Any) -> None:
        """Runs a check on the host, unless the kernels that follow make it as they go."""

    def checked_ids(self, label: Label, ids: Tensor, count: int, is_sorted: bool) -> Tensor:
        """A copy in int32 of ids in [0, `count`), which are non-decreasing if `is_sorted`."""

    def offsets_of(self, label: Label, ids: Tensor, count: int) -> Tensor:
        """Where each id of [0, `count`) starts among the non-decreasing `ids`, in int32."""
