"""What a loader refuses when it is made. An error names the loader, the argument and the values."""

from typing import Any

from torch import Tensor

from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dtypes import INTEGERS


def as_counts(op: str, name: str, counts: Any) -> list[int]:
    """One for each hop, from a list, an array or the like."""
    is_vector = getattr(counts, "ndim", 0) == 1 or isinstance(counts, list | tuple | range)
    if not is_vector:
        raise TypeError(
            f"{op}: {name!r} must be a list with a number for each hop, or for a graph with types "
            f"a dict of such lists, but it has {counts!r}"
        )
    numbers = [as_count(op, name, count) for count in counts]
    if any(abs(number) >= 2**63 for number in numbers):
        raise ValueError(f"{op}: {name!r} must fit int64, but it has {numbers}")
    return numbers


def check_shape(op: str, name: str, value: Any, *shape: int | str) -> None:
    """An axis that has a name in `shape` may have any length."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor, but it is {type(value).__name__}")
    if value.dim() != len(shape) or any(
        isinstance(wanted, int) and size != wanted
        for size, wanted in zip(value.shape, shape, strict=True)
    ):
        raise ValueError(
            f"{op}: {name} must have shape [{', '.join(map(str, shape))}], but it has shape "
            f"{list(value.shape)}"
        )


def check_ids(op: str, name: str, ids: Tensor, count: int, nodes: str) -> None:
    if not ids.numel():
        return
    if ids.dtype not in INTEGERS:
        raise TypeError(f"{op}: {name} must hold integers, but it is {ids.dtype}")
    low, high = map(int, ids.aminmax())
    if low < 0 or high >= count:
        raise ValueError(
            f"{op}: {name} must be among the {count} {nodes}, but it has the id "
            f"{low if low < 0 else high}"
        )


def check_times(op: str, name: str, times: Any, count: int) -> None:
    check_shape(op, name, times, count)
    if times.is_floating_point() and (is_nan := times.isnan()).any():
        raise ValueError(f"{op}: {name} must not be NaN, but entry {int(is_nan.nonzero()[0])} is")


def check_weights(op: str, name: str, weights: Any, count: int) -> None:
    check_shape(op, name, weights, count)
    if (is_bad := ~(weights.isfinite() & (weights >= 0))).any():
        raise ValueError(
            f"{op}: {name} must be finite and not negative, but it has {weights[is_bad][0].item()}"
        )
