"""Products of uniform B-splines."""

import math

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.reference import spline as definition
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
    """Evaluates the products of uniform B-splines, one for each axis, that reach each coordinate.

    Args:
        pseudo: Coordinates in [0, 1], [E, D].
        kernel_size: The control points on each axis, [D].
        is_open_spline: For each axis, whether it is open, or else wraps around, [D].
        degree: 1, 2 or 3.

    Returns:
        The products, [E, S], and their control points, [E, S], with `S = (degree + 1) ** D`. Axis 0
        runs fastest in both.

    Raises:
        RuntimeError: For a coordinate outside [0, 1], another degree, an open axis with fewer
            control points than `degree`, or a shape, dtype or device that does not fit.

    Examples:
        >>> spline_basis(torch.tensor([[0.625]]), torch.tensor([3]), torch.tensor([True]))
        (tensor([[0.7500, 0.2500]]), tensor([[1, 2]]))
    """
    if not torch.jit.is_scripting():
        degree = as_count("spline_basis", "degree", degree)
        return _basis(pseudo, kernel_size, is_open_spline, degree)
    return torch.ops.pyg.spline_basis(pseudo, kernel_size, is_open_spline, degree)


def _basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    spans = _count_spans("spline_basis", pseudo, kernel_size, is_open_spline, degree)
    if may_need_derivatives(pseudo) or not is_readable(pseudo):
        return definition.basis(pseudo, kernel_size, spans, degree)
    return kernels_for(pseudo).spline.basis(pseudo, kernel_size, spans, degree)


def _basis_backward(
    grad_basis: Tensor, pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> Tensor:
    op = "spline_basis_backward"
    spans = _count_spans(op, pseudo, kernel_size, is_open_spline, degree)
    sizes = Sizes(op)
    sizes.update(edges=pseudo.shape[0], products=(degree + 1) ** pseudo.shape[1])
    sizes.bind("grad_basis", grad_basis, ("edges", "products"))
    check_alike(op, "grad_basis", grad_basis, "pseudo", pseudo)
    return definition.basis_backward(grad_basis, pseudo, spans, degree)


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
        bits = 53 if pseudo.dtype == torch.float64 else 24  # Or the spans would be rounded.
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
