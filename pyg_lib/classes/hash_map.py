"""Read-only maps from integer keys to their positions, as PyG's `HashTensor` uses them."""

import inspect
from typing import TypeVar

import torch
from torch import Tensor

from pyg_lib._runtime.counts import as_count
from pyg_lib.classes import _table  # noqa: F401

T = TypeVar("T")


class _HashMap:
    _table: Tensor
    _key: Tensor

    def get(self, query: Tensor) -> Tensor:
        """The position of each query, or -1 if it is no key."""
        positions: Tensor = torch.ops.pyg._search_table(self._table, query)
        return positions

    def keys(self) -> Tensor:
        return self._key.clone()

    def size(self) -> int:
        return self._key.numel()

    def device(self) -> torch.device:
        return self._key.device

    def dtype(self) -> int:
        """The number by which TorchScript knows the keys' dtype."""
        return {2: 2, 4: 3, 8: 4}[self._key.element_size()]

    def __getstate__(self) -> tuple[Tensor]:
        return (self._key,)

    def __setstate__(self, state: tuple[Tensor]) -> None:
        # Loading may have moved the keys to another device.
        self._table = torch.ops.pyg._build_table(state[0], state[0].device.type)
        self._key = state[0]


def _own_methods(cls: type[T]) -> type[T]:
    """Copies the inherited methods into a class, since TorchScript compiles no others."""
    for name, method in inspect.getmembers(_HashMap, inspect.isfunction):
        setattr(cls, name, method)
    return cls


@_own_methods
class CPUHashMap(_HashMap):
    """Maps each of the distinct integers in `key` to its position.

    `num_submaps` is checked as pyg-lib checks it, and has no effect.
    """

    def __init__(self, key: Tensor, num_submaps: int) -> None:
        if not torch.jit.is_scripting():
            num_submaps = as_count("CPUHashMap", "num_submaps", num_submaps)
        is_power = 2 <= num_submaps <= 4096 and num_submaps & (num_submaps - 1) == 0
        if not (is_power or num_submaps in [-1, 0]):
            raise RuntimeError(
                "CPUHashMap: 'num_submaps' must be -1, 0 or a power of two from 2 to 4096, but it "
                f"is {num_submaps}"
            )
        self._table = torch.ops.pyg._build_table(key, "cpu")
        self._key = key.clone()


@_own_methods
class CUDAHashMap(_HashMap):
    """The same on a GPU, where it searches the sorted keys. `load_factor` has no effect."""

    def __init__(self, key: Tensor, load_factor: float) -> None:
        self._table = torch.ops.pyg._build_table(key, "cuda")
        self._key = key.clone()
