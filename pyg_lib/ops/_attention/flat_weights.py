"""The parameters of many attention layers as stacks, and the gradients of those."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._runtime.dtypes import cast


class Weights(NamedTuple):
    """Of one relation, as `Linear` holds them. Any but the first may be None."""

    value: Any
    value_bias: Any = None
    query: Any = None
    """None for the value's, with its bias."""
    query_bias: Any = None
    key: Any = None
    """Only a dot score has its own."""
    key_bias: Any = None
    att: Any = None
    """[1, H, C]. That of the sources, in an additive score."""
    query_att: Any = None
    root: Any = None
    bias: Any = None


class Stacks:
    """A stack for each field of `Weights` that is given. Products take them in `dtype`."""

    def __init__(self, stacks: dict[str, Tensor], dtype: torch.dtype, needs_grad: bool) -> None:
        self.stacks, self.dtype, self.needs_grad = stacks, dtype, needs_grad
        self.query = "query" if "query" in stacks else "value"
        self.grads: dict[str, Tensor] = {}

    def weight(self, field: str) -> Tensor:
        return cast(self.stacks[field], self.dtype)

    def bias(self, field: str) -> Tensor | None:
        """The one that goes with a weight."""
        return self.weight(name) if (name := f"{field}_bias") in self.stacks else None

    def add_grad(self, field: str, grad: Tensor) -> None:
        """It may change later, so it must have memory of its own."""
        if field in self.grads:
            self.grads[field] += grad
        else:
            self.grads[field] = cast(grad, self.stacks[field].dtype).contiguous()

    def fold(self, att: str, field: str) -> Tensor:
        """``att · (weight x)`` is ``(att weight) · x``, so it takes a probe: [H, relations, in]."""
        vectors, weight = self._by_head(att, field)
        probes = cast(torch.bmm(vectors, weight), self.dtype)
        relations, _, heads, _ = self.stacks[att].shape
        return probes.view(relations, heads, weight.shape[2]).transpose(0, 1)

    def fold_backward(self, att: str, field: str, grad: Tensor) -> None:
        vectors, weight = self._by_head(att, field)
        grad = cast(grad, weight.dtype).transpose(0, 1).flatten(0, 1).unsqueeze(1)
        self.add_grad(att, torch.bmm(grad, weight.mT).view_as(self.stacks[att]))
        self.add_grad(field, (vectors.mT * grad).view_as(self.stacks[field]))

    def _by_head(self, att: str, field: str) -> tuple[Tensor, Tensor]:
        (relations, _, heads, width), weight = self.stacks[att].shape, self.stacks[field]
        vectors = self.stacks[att].view(relations * heads, 1, width)
        return vectors, weight.view(relations * heads, width, weight.shape[2])
