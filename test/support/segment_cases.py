"""Operands for `segment_matmul` in any layout, and the check of its result and gradients."""

import torch
from oracle import doubles, loop_matmul, offsets, poison_allocator

from pyg_lib.ops import segment_matmul


def check_all(precision, x, ptr, weight, bias, grad):
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    poison_allocator(x.device)
    out = segment_matmul(x, ptr, weight, bias)
    grads = torch.autograd.grad(out, leaves, grad)

    exact = doubles(*leaves)
    expected = loop_matmul(exact[0], ptr, *exact[1:])
    precision.assert_close(out, expected)
    for actual, wanted in zip(
        grads, torch.autograd.grad(expected, exact, grad.double()), strict=True
    ):
        # A handful of sums may cancel; the rounding of their terms does not.
        scale = grad.double().norm() * 2 if wanted.numel() < 16 else None
        precision.assert_close(actual, wanted, scale)


def make(precision, device, sizes, k, m):
    rows, types = sum(sizes), len(sizes)
    shapes = (rows, k), (types, k, m), (types, m), (rows, m)
    x, weight, bias, grad = (precision.randn(*shape, device=device) for shape in shapes)
    return x, offsets(sizes, device), weight, bias, grad


def restride(tensor, layout):
    """The same values in another place."""
    *leading, width = tensor.shape
    if layout == "transposed":
        return tensor.mT.contiguous().mT
    if layout == "types_inside":
        return tensor.movedim(0, -1).contiguous().movedim(-1, 0)
    # NaN around the values shows any read of a neighbour.
    if layout == "stepped":
        view = tensor.new_full((*leading, 2 * width), torch.nan)[..., ::2]
    elif layout == "padded":
        view = tensor.new_full((*leading, width + 24), torch.nan)[..., 8 : 8 + width]
    else:
        view = tensor.new_full((tensor.numel() + 16,), torch.nan)
        view = view[layout : layout + tensor.numel()].view(tensor.shape)
    return view.copy_(tensor)
