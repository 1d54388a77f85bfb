"""For an autograd node that stands for several, and gives no gradient to those left unused."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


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


class Parts:
    """Joins tensors that each belong to one part, and splits a result into those parts again.

    Between the two, a part's rows must depend on its own tensors alone. A part whose result gets no
    gradient then leaves theirs None, where `cat` and `split` would fill in zeros.
    """

    def __init__(self, rows: list[int]) -> None:
        self.rows = rows
        self.used: set[int] = set()  # It only grows, so no later pass can lose a gradient.
        self.trained: set[int] = set()

    def cat(self, xs: Sequence[Tensor]) -> Tensor:
        self.trained.update(i for i, x in enumerate(xs) if x.requires_grad)
        return Join.apply(self.used, [(i,) for i in range(len(xs))], *xs)

    def split(self, result: Tensor) -> tuple[Tensor, ...]:
        """The parts share its memory, so no op may have saved it for backward."""
        return _Split.apply(self, result)


class Join(torch.autograd.Function):
    """`cat`. A tensor gets a gradient only if a part that it `reaches` is `used` by then."""

    @staticmethod
    def forward(ctx: Any, used: set[int], reaches: Any, *tensors: Tensor) -> Tensor:
        ctx.used, ctx.reaches, ctx.rows = used, reaches, [each.shape[0] for each in tensors]
        ctx.set_materialize_grads(False)
        return torch.cat(tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if grads[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        pieces = zip(grads[0].split_with_sizes(ctx.rows), ctx.reaches, strict=True)
        return None, None, *(None if ctx.used.isdisjoint(to) else piece for piece, to in pieces)


class _Split(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: Parts, result: Tensor) -> tuple[Tensor, ...]:
        ctx.parts = parts
        ctx.set_materialize_grads(False)
        outs = result.unsafe_split_with_sizes(parts.rows)
        ctx.mark_non_differentiable(*(out for i, out in enumerate(outs) if i not in parts.trained))
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        parts, given = ctx.parts, {i: grad for i, grad in enumerate(grads) if grad is not None}
        if not given:
            return None, None
        parts.used.update(given)
        if len(given) < len(grads):
            like = next(iter(given.values()))
            unused = [rows for i, rows in enumerate(parts.rows) if i not in given]
            zeros = like.new_zeros(max(unused), *like.shape[1:])
            grads = tuple(given.get(i, zeros[:rows]) for i, rows in enumerate(parts.rows))
        return None, torch.cat(grads)
