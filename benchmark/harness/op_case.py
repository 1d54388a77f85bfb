"""An op beside its peers, as ops.py times it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from harness.measure import Call


class OpCase(NamedTuple):
    name: str
    ours: Call
    peers: Mapping[str, Call]
    """The same job in plain torch or SciPy."""
    moved_bytes: int | None = None
    """What it must read and write, if memory sets its floor."""


def both_passes(forward: Callable[[], Tensor], leaves: Sequence[Tensor]) -> Call:
    """Forward and backward. The result serves as its own gradient, and is returned."""

    def call() -> Tensor:
        out = forward()
        torch.autograd.grad(out, leaves, out.detach())
        return out.detach()

    return call
