"""Results whose size only a kernel finds out: the other half of results.h."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def collect(count: int, kernel: Callable[..., Any], *arguments: Any) -> list[Tensor]:
    """The `count` int64 vectors of a kernel that reports their lengths and returns their writer."""
    lengths = torch.empty(count, dtype=torch.int64, device="cpu")
    write = kernel(lengths, *arguments)
    results = [lengths.new_empty(length) for length in lengths.tolist()]
    write(*results)
    return results
