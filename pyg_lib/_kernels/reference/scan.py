"""Running products within groups. They need no division and no atomics, but a sort and log(rows)
passes, so they serve only what nothing else can. Values and slots are [A, rows, K].
"""

import torch
from torch import Tensor
from torch.nn.functional import pad


def product(x: Tensor, slots: Tensor, size: int) -> Tensor:
    """Each slot's product, [A, size, K], in a fixed order."""
    slots, order = slots.sort(dim=1, stable=True)
    running = x.gather(1, order.expand_as(x))
    for step in _steps(x):
        running = running * _earlier(running, slots, step, 1)
    is_last = slots != pad(slots, (0, 0, -1, 1), value=-1) if x.shape[1] else slots.bool()
    out = x.new_ones(x.shape[0], size + 1, x.shape[2])
    out.scatter_(1, slots.where(is_last, size).long().expand_as(x), running)
    return out[:, :size].contiguous()


def cofactor_tangents(x: Tensor, tangent: Tensor, slots: Tensor) -> Tensor:
    """How the product of each row's fellows changes along `tangent`. Autograd can follow it."""
    if x.shape[1] == 0:
        return x * tangent
    slots, order = slots.sort(dim=1, stable=True)
    order = order.expand_as(x)
    ordered = x.gather(1, order), tangent.gather(1, order), slots
    before, d_before = _products_before(*ordered)
    after, d_after = (t.flip(1) for t in _products_before(*(t.flip(1) for t in ordered)))
    return (d_before * after + before * d_after).gather(1, order.argsort(dim=1))


def _products_before(x: Tensor, tangent: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    value, change = _earlier(x, slots, 1, 1), _earlier(tangent, slots, 1, 0)
    for step in _steps(x):
        factor, d_factor = _earlier(value, slots, step, 1), _earlier(change, slots, step, 0)
        value, change = value * factor, change * factor + value * d_factor
    return value, change


def _steps(x: Tensor) -> list[int]:
    return [1 << level for level in range(max(int(x.shape[1]) - 1, 0).bit_length())]


def _earlier(x: Tensor, slots: Tensor, step: int, neutral: int) -> Tensor:
    """The row `step` places before, where that has the same slot."""
    shift = 0, 0, step, -step
    return torch.where(pad(slots, shift, value=-1) == slots, pad(x, shift), neutral)
