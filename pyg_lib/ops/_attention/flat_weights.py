"""The parameters of many attention layers, and the products that their scores are made of."""

from collections.abc import Sequence
from itertools import compress, cycle
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._runtime.dispatch import unchecked_apply
from pyg_lib.ops._aggregate.joined import Parts, unstack

_LEAST_FACTOR = 2**-6  # A factor of 0 would hide the sign of its column from the gradient.


class Weights(NamedTuple):
    """Of one relation as `Linear` holds them, or stacked. Any but the first may be None."""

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


Affine = tuple[Tensor, Tensor | None]


def keys_and_queries(score: str, stacked: Weights) -> tuple[Affine, Affine]:
    """Each relation's `att` is folded into them, since a kernel takes only one for all edges."""
    value = stacked.value, stacked.value_bias
    query = value if stacked.query is None else (stacked.query, stacked.query_bias)
    if score == "dot":
        return (stacked.key, stacked.key_bias), query
    if score == "additive":
        return _times(stacked.att, value[0]), _times(stacked.query_att, query[0])
    # A leaky ReLU lets positive factors through, and `att` is the difference of two of them. So
    # each column is taken twice, and `signs` subtracts the second.
    second = stacked.att.detach().clamp(max=0) * -2 + _LEAST_FACTOR
    factors = torch.stack([stacked.att + second, second], 3).squeeze(1)
    return _scaled(factors, *value), _scaled(factors, *query)


def signs(heads: int, width: int, like: Tensor, dtype: torch.dtype) -> Tensor:
    """The `att` that goes with the keys and queries of GATv2."""
    att = like.new_ones(heads, 2 * width, dtype=dtype)
    att[:, width:].neg_()
    return att


def _times(att: Tensor, weight: Tensor) -> Affine:
    return (att.transpose(1, 2) @ weight.unflatten(1, att.shape[2:])).squeeze(2), None


def _scaled(factors: Tensor, weight: Tensor, bias: Tensor | None) -> Affine:
    _, heads, _, width = factors.shape
    return (
        (factors.unsqueeze(4) * weight.unflatten(1, (heads, 1, width))).flatten(1, 3),
        None if bias is None else (factors * bias.unflatten(1, (heads, 1, width))).flatten(1),
    )


class _Stack(torch.autograd.Function):
    """A stack for each run of ``len(owners)`` tensors. Each gets a gradient only if its owner among
    the `outputs` does."""

    @staticmethod
    def forward(ctx: Any, outputs: Parts, owners: Sequence[int], *tensors: Tensor) -> Any:
        count, needs = len(owners), ctx.needs_input_grad[2:]
        outputs.trained.update(compress(cycle(owners), needs))
        ctx.outputs, ctx.owners = outputs, owners
        ctx.set_materialize_grads(False)
        runs = [slice(first, first + count) for first in range(0, len(tensors), count)]
        stacks = [torch.stack(tensors[run]) for run in runs]
        ctx.mark_non_differentiable(
            *(each for each, run in zip(stacks, runs, strict=True) if not any(needs[run]))
        )
        return tuple(stacks)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        matters = [owner in ctx.outputs.used for owner in ctx.owners]
        found: list[Tensor | None] = [None, None]
        for grad in grads:
            if grad is None:
                found += [None] * len(matters)
                continue
            pieces = unstack(grad.contiguous())
            found += [piece if does else None for piece, does in zip(pieces, matters, strict=True)]
        return tuple(found)


stack = unchecked_apply(_Stack)
