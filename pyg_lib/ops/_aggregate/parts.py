"""Runs the work of several outputs as one, with the gradients that separate calls would give."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.modes import backward_pass
from pyg_lib.ops._aggregate.joined import join


class Parts:
    """Joins tensors that each reach some parts of a result, and splits the result into those.

    A part needs a gradient only if a tensor that reaches it does. A tensor whose parts get none
    keeps None, where `cat` and `split` would fill in zeros.
    """

    def __init__(self, rows: list[int]) -> None:
        self.rows = rows
        self.trained: set[int] = set()
        self._used_by_pass: dict[int, set[int]] = {}
        self._differentiated: set[int] = set()  # Their gradients have a graph, for any later pass.

    def used(self) -> set[int]:
        """The parts from which the running backward pass may bring a gradient."""
        return self._differentiated.union(self._used_by_pass.get(backward_pass(), ()))

    def use(self, parts: Iterable[int]) -> None:
        if torch.is_grad_enabled():
            self._differentiated.update(parts)
        else:
            self._used_by_pass.setdefault(backward_pass(), set()).update(parts)

    def cat(self, xs: Sequence[Tensor], reaches: Sequence[Iterable[int]] = ()) -> Tensor:
        """Each tensor `reaches` at least one part: by default, that of its own number."""
        if len(self.rows) == 1:
            return join(xs)
        reaches = reaches or [(part,) for part in range(len(xs))]
        self.trained.update(*(to for x, to in zip(xs, reaches, strict=True) if x.requires_grad))
        return _Join.apply(self, reaches, *xs)

    def share(self, x: Tensor, reaches: Sequence[int]) -> Tensor:
        """One tensor for any number of parts."""
        if len(reaches) < len(self.rows):
            return self.cat([x], [reaches]) if reaches else x.detach()
        if x.requires_grad:
            self.trained.update(reaches)
        return x

    def guard(self, x: Tensor) -> Tensor:
        """For a tensor with the result's rows, which reaches all parts. Those of an unused part get
        a gradient of 0, whatever NaN lies between them and the result."""
        if len(self.rows) == 1 or not x.requires_grad:
            return x
        self.trained.update(range(len(self.rows)))
        return _Guard.apply(self, x)

    def split(self, result: Tensor, rows: list[int] | None = None) -> Sequence[Tensor]:
        """The parts share its memory, so no op may have saved it for backward."""
        return (result,) if len(self.rows) == 1 else _Split.apply(self, rows or self.rows, result)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: Parts, reaches: Any, *tensors: Tensor) -> Tensor:
        ctx.parts, ctx.reaches, ctx.rows = parts, reaches, [each.shape[0] for each in tensors]
        ctx.set_materialize_grads(False)
        return torch.cat(tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if grads[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        pieces = zip(grads[0].split_with_sizes(ctx.rows), ctx.reaches, strict=True)
        used = ctx.parts.used()
        return None, None, *(None if used.isdisjoint(to) else piece for piece, to in pieces)


class _Guard(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: Parts, x: Tensor) -> Tensor:
        ctx.parts = parts
        ctx.set_materialize_grads(False)
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (grad,), rows, used = grads, ctx.parts.rows, ctx.parts.used()
        if grad is None or len(used) == len(rows):
            return None, grad
        pieces = grad.split_with_sizes(rows)
        return None, _among_zeros({part: pieces[part] for part in used}, rows)


class _Split(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: Parts, rows: list[int], result: Tensor) -> tuple[Tensor, ...]:
        ctx.parts, ctx.rows = parts, rows
        ctx.set_materialize_grads(False)
        outs = result.unsafe_split_with_sizes(rows)
        ctx.mark_non_differentiable(*(out for i, out in enumerate(outs) if i not in parts.trained))
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        given = {part: grad for part, grad in enumerate(grads) if grad is not None}
        ctx.parts.use(given)
        return None, None, _among_zeros(given, ctx.rows)


def _among_zeros(given: dict[int, Tensor], rows: list[int]) -> Tensor | None:
    """The rows of all parts, unless none is given."""
    if not given:
        return None
    if len(given) < len(rows):
        like, missing = next(iter(given.values())), set(range(len(rows))) - given.keys()
        zeros = like.new_zeros(max(rows[part] for part in missing), *like.shape[1:])
        given = given | {part: zeros[: rows[part]] for part in missing}
    return torch.cat([given[part] for part in range(len(rows))])
