"""For an autograd node that stands for several."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


def join(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tuple(tensors), dim)


def unstack(stack: Tensor) -> Sequence[Tensor]:
    """As `unbind`, for contiguous vectors or matrices. These are no views, which cost more."""
    count, length, *_ = stack.shape
    return stack.flatten(0, 1).unsafe_split_with_sizes([length] * count)


def forms(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if t is None else (t.shape, t.dtype, t.device) for t in tensors]


def check_forms(op: str, saved: Sequence[Tensor | None], before: list[Any]) -> None:
    """A hook or `.data` can change a saved tensor unnoticed."""
    if forms(saved) != before:
        raise RuntimeError(f"{op}: an input changed its shape, dtype or device since it was used")


def versions(tensors: Iterable[Tensor]) -> list[int]:
    """Of those that a node holds without saving them, so that autograd does not check them."""
    return [tensor._version for tensor in tensors]


def check_versions(op: str, parameters: Iterable[Tensor], before: list[int]) -> None:
    if versions(parameters) != before:
        raise RuntimeError(
            f"{op}: a parameter has been modified by an inplace operation since it was used"
        )
