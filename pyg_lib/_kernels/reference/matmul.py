"""The typed products as loops of `torch.mm`."""

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from pyg_lib._kernels.protocols.matmul import Gradients
from pyg_lib._kernels.reference.sort import counting_sort
from pyg_lib._runtime.dtypes import widened


def segment_matmul(
    x: Tensor,
    ptr: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    x_index: Tensor | None = None,
    out_index: Tensor | None = None,
) -> Tensor:
    out = x.new_empty(((x if x_index is None else x_index).shape[0], weight.shape[2]))
    for t, rows in enumerate(_slices(ptr, out)):
        result = out[rows] if out_index is None else torch.empty_like(out[rows])
        linear(_take(x, x_index, rows), weight[t], None if bias is None else bias[t], result)
        if out_index is not None:
            out[out_index[rows]] = result
    return out


def segment_outer(
    a: Tensor,
    ptr: Tensor,
    b: Tensor,
    with_sums: bool,
    a_index: Tensor | None = None,
    b_index: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    out = a.new_empty((len(ptr) - 1, a.shape[1], b.shape[1]))
    sums = b.new_empty((len(ptr) - 1, b.shape[1])) if with_sums else None
    for t, rows in enumerate(_slices(ptr, a if a_index is None else a_index)):
        left, right = _take(a, a_index, rows), _take(b, b_index, rows)
        outer(left, right, out[t], None if sums is None else sums[t])
    return out, sums


def typed_matmul(
    x: Tensor, types: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    ptr, order = counting_sort(types, weight.shape[0])  # A bad type leaves its row uncovered.
    return segment_matmul(x, ptr, weight, bias, order, order), ptr, order


def segment_matmul_backward(
    grad: Tensor,
    x: Tensor | None,
    ptr: Tensor,
    weight: Tensor | None,
    order: Tensor | None,
    with_bias: bool,
    matmul: Callable[..., Tensor] = segment_matmul,
    outers: Callable[..., tuple[Tensor, Tensor | None]] = segment_outer,
) -> Gradients:
    """Another backend may bring its own products."""
    (rows, m), types = grad.shape, ptr.shape[0] - 1
    for saved, shape in (x, (rows,)), (weight, (types, m)):
        if saved is not None and (saved.shape[::2], saved.dtype, saved.device) != (
            shape,
            grad.dtype,
            grad.device,
        ):
            op = "segment_matmul" if order is None else "typed_matmul"
            raise RuntimeError(
                f"{op}: an argument changed its shape, dtype or device after the forward pass"
            )
    grad_x = None if weight is None else matmul(grad, ptr, weight.mT, None, order, order)
    if x is None:
        return grad_x, None, None
    return grad_x, *outers(x, ptr, grad, with_bias, order, order)


def segment_syrk(x: Tensor, ptr: Tensor) -> Tensor:
    return mirrored(segment_outer(x, ptr, x, False)[0])


def batched_syrk(a: Tensor, c: Tensor | None, alpha: float, beta: float, shift: float) -> Tensor:
    wide = widened(a)
    out = wide.bmm(wide.mT).mul_(alpha)
    if c is not None:
        out.add_(c, alpha=beta)
    out.diagonal(dim1=1, dim2=2).add_(shift)
    return mirrored(out.to(a.dtype))


def mirrored(matrices: Tensor) -> Tensor:
    """The symmetric matrices with these upper triangles."""
    is_upper = matrices.new_ones(matrices.shape[-2:], dtype=torch.bool).triu()
    return matrices.where(is_upper, matrices.mT).contiguous()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    x, weight = for_mm(x), for_mm(weight)
    if bias is None:
        torch.mm(x, weight, out=out)
    else:
        torch.addmm(bias, x, weight, out=out)


def for_mm(matrix: Tensor) -> Tensor:
    """On a CPU, torch 2.10 ignores the stride of a bfloat16 operand with one row or column."""
    is_misread = matrix.is_cpu and matrix.dtype == torch.bfloat16 and 1 in matrix.shape
    return matrix.contiguous() if is_misread else matrix


def _slices(ptr: Tensor, rows: Tensor) -> Iterator[slice]:
    offsets = ptr.tolist()
    if offsets[0] != 0 or offsets[-1] != rows.shape[0] or offsets != sorted(offsets):
        raise IndexError("pyg_lib: offsets do not cover their rows")
    return itertools.starmap(slice, itertools.pairwise(offsets))


def _take(matrix: Tensor, index: Tensor | None, rows: slice) -> Tensor:
    return matrix[rows] if index is None else matrix.index_select(0, index[rows])


def outer(a: Tensor, b: Tensor, out: Tensor, sums: Tensor | None) -> None:
    torch.mm(for_mm(a.T), for_mm(b), out=out)
    if sums is not None:
        torch.sum(b, 0, out=sums)
