"""The empty results of the products over lists, which all backends allocate alike."""

import torch
from torch import Tensor

from pyg_lib._kernels.protocols.matmul import Tensors


def of_products(xs: Tensors, weights: Tensors) -> list[Tensor]:
    new = xs[0].new_empty
    return [new(x.shape[0], weight.shape[1]) for x, weight in zip(xs, weights, strict=True)]


def of_gradients(
    grads: Tensors, weights: Tensors, of_xs: bool, of_weights: bool, of_biases: bool
) -> tuple[Tensors, Tensors, Tensors]:
    """That of a weight has its layout, or autograd would copy it."""
    new, shapes = grads[0].new_empty, [weight.shape for weight in weights]
    return (
        [new(grad.shape[0], k) for grad, (k, _) in zip(grads, shapes, strict=True)]
        if of_xs
        else (),
        list(map(torch.empty_like, weights)) if of_weights else (),
        [new(m) for _, m in shapes] if of_biases else (),
    )
