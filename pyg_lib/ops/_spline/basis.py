"""Products of uniform B-splines. Written in torch's own ops, they have derivatives of any order."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_lib._kernels import cuda
from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import Sizes, check_alike, check_device, check_floating, check_ids
from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dispatch import Operator, define_composite
from pyg_lib._runtime.modes import is_readable, may_need_derivatives

# No memory holds more, but they grow axis by axis, and would fill it before an allocation failed.
_MOST_PRODUCTS = 1 << 40


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    """Evaluates the S = (degree + 1) ** D products of B-splines that reach each coordinate.

    Args:
        pseudo: Coordinates in [0, 1], [E, D].
        kernel_size: The control points on each axis, [D].
        is_open_spline: For each axis, whether it is open, or else wraps around, [D].
        degree: 1, 2 or 3.

    Returns:
        The products, [E, S], and their control points, [E, S]. Axis 0 runs fastest in both.
    """
    if not torch.jit.is_scripting():
        degree = as_count("spline_basis", "degree", degree)
        return _basis(pseudo, kernel_size, is_open_spline, degree)
    return torch.ops.pyg.spline_basis(pseudo, kernel_size, is_open_spline, degree)


def _basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    spans = _count_spans("spline_basis", pseudo, kernel_size, is_open_spline, degree)
    # Coordinates are mostly fixed, and on a GPU the launches below cost more than their work.
    if not may_need_derivatives(pseudo) and is_readable(pseudo) and kernels_for(pseudo) is cuda:
        return cuda.spline.basis(pseudo, kernel_size, spans, degree)
    position = _locate(pseudo, spans)
    basis = _combine(torch.mul, _pieces(position.frac(), degree).unbind())

    sizes = kernel_size.long().view(-1, 1, 1)
    steps = torch.arange(degree + 1, device=pseudo.device).unsqueeze(1)
    digits = (position.long().unsqueeze(1) + steps) % sizes
    index = _combine(torch.add, (digits * (sizes.cumprod(0) // sizes)).unbind())
    return basis.to(pseudo.dtype).contiguous(), index.contiguous()


def _basis_backward(
    grad_basis: Tensor, pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> Tensor:
    op = "spline_basis_backward"
    spans = _count_spans(op, pseudo, kernel_size, is_open_spline, degree)
    position = _locate(pseudo, spans)
    sizes = Sizes(op)
    sizes.update(edges=pseudo.shape[0], products=(degree + 1) ** pseudo.shape[1])
    sizes.bind("grad_basis", grad_basis, ("edges", "products"))
    check_alike(op, "grad_basis", grad_basis, "pseudo", pseudo)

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


class _CountSpans(Operator):
    """The spans on each axis, if all values are valid."""

    waits_for_gpu = True

    def check(
        self, op: str, pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
    ) -> None:
        sizes = Sizes(op)
        sizes.bind("pseudo", pseudo, ("edges", "axes"))
        check_floating(op, "pseudo", pseudo)
        for name, vector in ("kernel_size", kernel_size), ("is_open_spline", is_open_spline):
            sizes.bind(name, vector, ("axes",))
            check_device(op, name, vector, "pseudo", pseudo)
        check_ids(op, "kernel_size", kernel_size, ("axes",))
        if sizes["axes"] == 0:
            raise RuntimeError(f"{op}: 'pseudo' must have a column, but it has none")
        if degree not in (1, 2, 3):
            raise RuntimeError(f"{op}: 'degree' must be 1, 2 or 3, but it is {degree}")

    def run(
        self, op: str, pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
    ) -> Tensor:
        spans = kernel_size.long().sub(is_open_spline.bool().long(), alpha=degree)
        sizes, counts = torch.stack([kernel_size.long(), spans]).tolist()
        if min(sizes) < 1 or min(counts) < 0:
            raise RuntimeError(
                f"{op}: 'kernel_size' must be positive, and at least 'degree' ({degree}) on an "
                f"open axis, but it is {sizes}"
            )
        if math.prod(sizes) >= 2**63:
            raise RuntimeError(
                f"{op}: 'kernel_size' must give fewer than 2**63 control points, but it is {sizes}"
            )
        bits = 53 if pseudo.dtype == torch.float64 else 24  # Or `_locate` would round the spans.
        if max(counts) > 2**bits:
            raise RuntimeError(
                f"{op}: 'kernel_size' must give at most 2**{bits} spans on an axis for 'pseudo' of "
                f"{pseudo.dtype}, but it is {sizes}"
            )
        if max(len(pseudo), 1) * (degree + 1) ** len(sizes) > _MOST_PRODUCTS:
            raise RuntimeError(
                f"{op}: 'pseudo' must yield at most {_MOST_PRODUCTS} products, but it has shape "
                f"{list(pseudo.shape)} and each row yields {degree + 1}**{len(sizes)}"
            )
        if pseudo.numel() > 0:
            for value in torch.stack(pseudo.detach().aminmax()).tolist():
                if not 0 <= value <= 1:
                    raise RuntimeError(f"{op}: 'pseudo' must lie in [0, 1], but it holds {value}")
        return spans

    def allocate(self, op: str, pseudo: Tensor, *_: object) -> Tensor:
        return pseudo.new_empty(pseudo.shape[1], dtype=torch.int64)


_SPLINE = "Tensor pseudo, Tensor kernel_size, Tensor is_open_spline, int degree"
_count_spans = _CountSpans(f"_count_spans(str op, {_SPLINE}) -> Tensor")
_count_spans.batch_with(vmap.one_by_one)
define_composite(f"spline_basis({_SPLINE}=1) -> (Tensor, Tensor)", _basis)
define_composite(
    f"spline_basis_backward(Tensor grad_basis, {_SPLINE}=1) -> Tensor", _basis_backward
)
