from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def launch(kernel: Callable[..., int], like: Tensor, *arguments: Any) -> None:
    """A kernel that needs a workspace launches nothing without one, and returns its size."""
    if size := kernel(None, *arguments):
        kernel(like.new_empty(size, dtype=torch.uint8), *arguments)
