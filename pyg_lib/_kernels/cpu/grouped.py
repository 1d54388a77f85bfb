"""The products over lists on the CPU. One call takes the short pairs, and BLAS the others."""

from collections.abc import Iterator

from torch import Tensor

from pyg_lib._kernels.cpu._call import BLAS_SIDE, call_for_few_rows
from pyg_lib._kernels.native import grouped as native
from pyg_lib._kernels.protocols.matmul import Tensors
from pyg_lib._kernels.reference import grouped as reference
from pyg_lib._kernels.reference.matmul import linear, outer


def grouped_matmul(xs: Tensors, weights: Tensors, biases: Tensors) -> list[Tensor]:
    if not xs[0].is_floating_point():
        return reference.grouped_matmul(xs, weights, biases)
    outs = native.grouped_matmul(call_for_few_rows, xs, weights, biases)
    for i in _long_pairs(xs):
        linear(xs[i], weights[i], biases[i] if biases else None, outs[i])
    return outs


def grouped_outer(a: Tensors, b: Tensors, outs: Tensors, sums: Tensors) -> None:
    if not a[0].is_floating_point():
        reference.grouped_outer(a, b, outs, sums)
        return
    native.grouped_outer(call_for_few_rows, a, b, outs, sums)
    for i in _long_pairs(a):
        outer(a[i], b[i], outs[i], sums[i] if sums else None)


def grouped_matmul_backward(
    grads: Tensors, xs: Tensors, weights: Tensors, with_xs: bool, with_biases: bool
) -> tuple[Tensors, Tensors, Tensors]:
    lists = native.grouped_matmul_backward(
        call_for_few_rows, grads, xs, weights, with_xs, with_biases
    )
    reference.write_gradients(_long_pairs(grads), grads, xs, weights, *lists)
    return lists


def _long_pairs(rows: Tensors) -> Iterator[int]:
    return (i for i, matrix in enumerate(rows) if matrix.shape[0] > BLAS_SIDE)
