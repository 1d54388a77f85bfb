"""Autograd sees only tensors that are passed one by one. These take arguments apart and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

Arguments = Sequence[Any]


class Tail(NamedTuple):
    """The layout of tensors followed by these constants, which may be tensors too."""

    constants: Arguments


# For each argument: None for a tensor, the length of a list, or a 1-tuple that holds a constant.
# None as a whole if all are tensors.
Layout = list[int | tuple[Any] | None] | Tail | None


def layout_of(arguments: Arguments) -> Layout:
    return [
        len(a) if isinstance(a, list) else None if a is None or isinstance(a, Tensor) else (a,)
        for a in arguments
    ]


def flatten(arguments: Arguments, layout: Layout) -> Arguments:
    if layout is None:
        return arguments
    if isinstance(layout, Tail):
        return arguments[: len(arguments) - len(layout.constants)]
    flat = []
    for argument, kind in zip(arguments, layout, strict=True):
        if kind is None:
            flat.append(argument)
        elif isinstance(kind, int):
            flat += argument
    return flat


def nest(flat: Arguments, layout: Layout) -> Arguments:
    if layout is None:
        return flat
    if isinstance(layout, Tail):
        return *flat, *layout.constants
    arguments, start = [], 0
    for kind in layout:
        if kind is None:
            arguments.append(flat[start])
            start += 1
        elif isinstance(kind, int):
            arguments.append(list(flat[start : start + kind]))
            start += kind
        else:
            arguments.append(kind[0])
    return arguments
