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
        """It has the entries of the stack in their order, in any shape. They may change later."""
        if (before := self.grads.get(field)) is None:
            self.grads[field] = cast(grad, self.stacks[field].dtype).contiguous()
        else:
            before.view_as(grad).add_(grad)

    def fold(self, att: str, field: str) -> Tensor:
        """``att · (weight x)`` is ``(att weight) · x``, so it takes a probe: [relations, H, in]."""
        (relations, _, heads, width), weight = self.stacks[att].shape, self._by_head(att, field)
        probes = torch.bmm(self.stacks[att].view(relations * heads, 1, width), weight)
        return cast(probes, self.dtype).view(relations, heads, weight.shape[2])

    def fold_backward(self, att: str, field: str, grad: Tensor) -> None:
        weight = self._by_head(att, field)
        count, width, features = shape = weight.shape
        vectors = self.stacks[att].view(count, width, 1)
        grad = cast(grad, weight.dtype).view(count, 1, features)
        self.add_grad(att, torch.bmm(weight, grad.mT))
        if field in self.grads:
            self.grads[field].view(shape).addcmul_(vectors, grad)
        else:
            self.grads[field] = vectors * grad

    def _by_head(self, att: str, field: str) -> Tensor:
        (relations, _, heads, width), weight = self.stacks[att].shape, self.stacks[field]
        return weight.view(relations * heads, width, weight.shape[2])
