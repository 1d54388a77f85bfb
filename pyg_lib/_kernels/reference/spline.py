"""Products of uniform B-splines. Written in torch's own ops, they have derivatives of any order."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def basis(pseudo: Tensor, sizes: Tensor, spans: Tensor, degree: int) -> tuple[Tensor, Tensor]:
    position = _locate(pseudo, spans)
    products = _combine(torch.mul, _pieces(position.frac(), degree).unbind())

    sizes = sizes.long().view(-1, 1, 1)
    steps = torch.arange(degree + 1, device=pseudo.device).unsqueeze(1)
    digits = (position.long().unsqueeze(1) + steps) % sizes
    index = _combine(torch.add, (digits * (sizes.cumprod(0) // sizes)).unbind())
    return products.to(pseudo.dtype).contiguous(), index.contiguous()


def basis_backward(grad_basis: Tensor, pseudo: Tensor, spans: Tensor, degree: int) -> Tensor:
    position = _locate(pseudo, spans)
    pieces = _pieces(position.frac(), degree).unbind()
    # The slope of a B-spline is the difference of two of the next lower degree.
    slopes = -torch.nn.functional.pad(_pieces(position.frac(), degree - 1), (0, 0, 1, 1)).diff(
        dim=1
    )
    grads = [
        (_combine(torch.mul, [*pieces[:axis], slope, *pieces[axis + 1 :]]) * grad_basis).sum(1)
        for axis, slope in enumerate(slopes.unbind())
    ]
    return (torch.stack(grads, dim=1) * spans).to(pseudo.dtype)


def _locate(pseudo: Tensor, spans: Tensor) -> Tensor:
    """The coordinates in units of one span, [D, E].

    The edges come last from here on, since torch's kernels are slow along a short last axis.
    """
    wide = pseudo.T.to(torch.promote_types(pseudo.dtype, torch.float32)).contiguous()
    return wide * spans.unsqueeze(1)


def _pieces(f: Tensor, degree: int) -> Tensor:
    """The splines that are not zero within a span, at its fraction `f`: [D, degree + 1, E]."""
    g = 1 - f
    if degree == 0:
        pieces = [torch.ones_like(f)]
    elif degree == 1:
        pieces = [g, f]
    elif degree == 2:
        pieces = [g * g / 2, f * g + 0.5, f * f / 2]
    else:
        ff, gg = f * f, g * g
        pieces = [gg * g / 6, ff * (f / 2 - 1) + 2 / 3, gg * (g / 2 - 1) + 2 / 3, ff * f / 6]
    return torch.stack(pieces, dim=1)


def _combine(join: Callable[[Tensor, Tensor], Tensor], axes: Sequence[Tensor]) -> Tensor:
    """Joins one row of each axis in every way, with axis 0 running fastest: [E, S]."""
    joined = axes[0]
    for rows in axes[1:]:
        joined = join(rows.unsqueeze(1), joined).flatten(0, 1)
    return joined.T
