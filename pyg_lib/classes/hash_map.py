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
        """The position of each of the integers `query` [Q], or -1 if it is no key. As int64, [Q].

        Raises:
            RuntimeError: If `query` is no vector of integers on the keys' device.

        Examples:
            >>> CPUHashMap(torch.tensor([700, -3]), 0).get(torch.tensor([-3, 5]))
            tensor([ 1, -1])
        """
        positions: Tensor = torch.ops.pyg._search_table(self._table, query)
        return positions

    def keys(self) -> Tensor:
        """A copy of the keys, in their order.

        Examples:
            >>> CPUHashMap(torch.tensor([7, 3]), 0).keys()
            tensor([7, 3])
        """
        return self._key.clone()

    def size(self) -> int:
        """The number of keys.

        Examples:
            >>> CPUHashMap(torch.tensor([7, 3]), 0).size()
            2
        """
        return self._key.numel()

    def device(self) -> torch.device:
        """That of the keys.

        Examples:
            >>> CPUHashMap(torch.tensor([7, 3]), 0).device()
            device(type='cpu')
        """
        return self._key.device

    def dtype(self) -> int:
        """The number by which TorchScript knows the keys' dtype: 2, 3 or 4 for int16 to int64.

        Examples:
            >>> CPUHashMap(torch.tensor([7, 3], dtype=torch.int32), 0).dtype()
            3
        """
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
    """Maps integer keys to their positions, for PyG's `HashTensor`.

        get(key[i]) = i

    Args:
        key: Distinct int16, int32 or int64 on the CPU, [N].
        num_submaps: -1, 0 or a power of two from 2 to 4096. It tunes pyg-lib's table, and has no
            effect here.

    Raises:
        RuntimeError: For any other argument.

    Examples:
        >>> positions = torch.classes.pyg.CPUHashMap(torch.tensor([700, -3, 12]), 0)
        >>> positions.get(torch.tensor([12, 5, 700]))
        tensor([ 2, -1,  0])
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
    """`CPUHashMap` on a GPU, where it searches the sorted keys.

    Args:
        key: Distinct int16, int32 or int64 on a GPU, [N].
        load_factor: Has no effect.

    Raises:
        RuntimeError: For any other `key`.

    Examples:
        >>> CUDAHashMap(torch.tensor([700, -3, 12]), 0.5)
        Traceback (most recent call last):
        RuntimeError: CUDAHashMap: 'key' must be on a cuda device, but it is on cpu
    """

    def __init__(self, key: Tensor, load_factor: float) -> None:
        self._table = torch.ops.pyg._build_table(key, "cuda")
        self._key = key.clone()
