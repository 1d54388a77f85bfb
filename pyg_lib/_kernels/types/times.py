"""Exact comparison of times, whatever their dtypes.

Signed integers compare as int64, on any device. No dtype holds both those and all floats, so other
times become instants: rows of the nearest float64, and what that leaves out of a long integer.
"""

import torch
from torch import Tensor

from pyg_lib._runtime.dtypes import INTEGERS


def join(parts: list[Tensor]) -> Tensor:
    """Some vectors of times, end to end, in a form that `is_no_later` takes."""
    if all(part.dtype in INTEGERS for part in parts):
        return torch.cat([part.long() for part in parts])
    return torch.cat([as_instants(part) for part in parts])


def is_no_later(times: Tensor, bounds: Tensor) -> Tensor:
    """Entry by entry. NaN is later than everything."""
    if times.dim() == bounds.dim() == 1 and times.dtype == bounds.dtype == torch.int64:
        return times <= bounds
    (time, time_rest), (bound, bound_rest) = as_instants(times).T, as_instants(bounds).T
    return torch.where(time == bound, time_rest <= bound_rest, time < bound)


def as_instants(times: Tensor) -> Tensor:
    if times.dim() == 2:
        return times
    if times.dtype not in (torch.int64, torch.uint64):
        return torch.nn.functional.pad(times.double().unsqueeze(1), (0, 1))
    # Both parts fit a float64, so the error of their sum does too (Dekker, 1971).
    bits = times.view(torch.int64)
    high, low = (bits & ~0x7FF).view(times.dtype).double(), (bits & 0x7FF).double()
    nearest = high + low
    return torch.stack([nearest, low - (nearest - high)], dim=1)
