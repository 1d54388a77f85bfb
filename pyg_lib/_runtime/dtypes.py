"""The dtypes that kernels take, and those that they add up in."""

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
ID_DTYPES = (torch.int64, torch.int32)
"""Of the ids that kernels read without a copy."""


def widened(tensor: Tensor) -> Tensor:
    """In the dtype that sums are kept in."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """That of the sums of floats."""
    return dtype if dtype is torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`to` takes a microsecond to find that it has nothing to do."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)
