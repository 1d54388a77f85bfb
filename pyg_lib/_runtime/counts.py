"""Counts as users pass them: Python's integers, NumPy's, or a tensor such as `index.max() + 1`."""

import operator
from typing import Any

import torch


def as_count(op: str, name: str, value: Any) -> int:
    """Whatever `operator.index` takes, as an integer. A symbolic one stays symbolic."""
    count: Any = value
    if not isinstance(value, int | torch.SymInt):
        try:
            count = operator.index(value)
        except TypeError:
            raise TypeError(f"{op}: '{name}' must be an integer, but it is {value!r}") from None
    return count


def as_pair(op: str, size: Any) -> tuple[Any, Any]:
    try:
        num_src, num_dst = size
    except (TypeError, ValueError):
        raise TypeError(
            f"{op}: 'size' must be a pair (num_src, num_dst), but it is {size!r}"
        ) from None
    return num_src, num_dst
