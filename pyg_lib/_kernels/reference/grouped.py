"""The products over lists as loops of `torch.mm`, which refuses a pair that does not fit."""

from collections.abc import Iterable

from torch import Tensor

from pyg_lib._kernels import results
from pyg_lib._kernels.protocols.matmul import Tensors
from pyg_lib._kernels.reference.matmul import linear, outer


def grouped_matmul(xs: Tensors, weights: Tensors, biases: Tensors) -> list[Tensor]:
    outs = results.of_products(xs, weights)
    for i, out in enumerate(outs):
        linear(xs[i], weights[i], biases[i] if biases else None, out)
    return outs


def grouped_outer(a: Tensors, b: Tensors, outs: Tensors, sums: Tensors) -> None:
    for i, out in enumerate(outs):
        outer(a[i], b[i], out, sums[i] if sums else None)


def grouped_matmul_backward(
    grads: Tensors, xs: Tensors, weights: Tensors, with_xs: bool, with_biases: bool
) -> tuple[Tensors, Tensors, Tensors]:
    lists = results.of_gradients(grads, weights, with_xs, bool(xs), with_biases)
    write_gradients(range(len(grads)), grads, xs, weights, *lists)
    return lists


def write_gradients(
    pairs: Iterable[int], grads: Tensors, xs: Tensors, weights: Tensors, *lists: Tensors
) -> None:
    grad_xs, grad_weights, grad_biases = lists
    for i in pairs:
        if grad_xs:
            linear(grads[i], weights[i].T, None, grad_xs[i])
        if grad_weights:
            outer(xs[i], grads[i], grad_weights[i], grad_biases[i] if grad_biases else None)
