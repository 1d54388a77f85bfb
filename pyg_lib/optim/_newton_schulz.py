"""Brings the singular values of a stack of matrices near 1, and keeps their singular vectors."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import backend
from pyg_lib.ops import batched_syrk


def normalize_(stack: Tensor, eps: float) -> Tensor:
    """No singular value may exceed 1 at the start. A matrix of zeros stays so, whatever `eps`."""
    norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True)
    return stack.div_(norms.clamp_(min=max(eps, torch.finfo(stack.dtype).tiny)))


def iterate(
    stack: Tensor, coefficients: tuple[float, float, float], steps: int, use_syrk: bool | None
) -> Tensor:
    """Each step maps every singular value s to ``a * s + b * s**3 + c * s**5``."""
    a, b, c = coefficients
    is_tall = stack.shape[1] > stack.shape[2]
    if use_syrk is None:
        use_syrk = _syrk_wins(stack)
    for _ in range(steps):
        wide = stack.mT if is_tall else stack  # Its Gram matrix is the smaller of the two.
        if use_syrk:
            # With `a` on the factor's diagonal, the last product has nothing to copy and add.
            gram = batched_syrk(wide)
            factor = batched_syrk(gram, gram, alpha=c, beta=b, shift=a)
            stack = stack.bmm(factor) if is_tall else factor.bmm(stack)
        else:
            gram = wide.bmm(wide.mT)
            factor = gram.baddbmm(gram, gram, alpha=c, beta=b)
            stack = stack.baddbmm(*((stack, factor) if is_tall else (factor, stack)), beta=a)
    return stack


def _syrk_wins(stack: Tensor) -> bool:
    """By measurements on an H100. No other card has been tried."""
    if not stack.is_cuda or backend(stack.device).name != "sm90":
        return False
    count, side, depth = stack.shape[0], min(stack.shape[1:]), max(stack.shape[1:])
    # Below this the host sets the time, which is about the same either way.
    is_large = stack.numel() >= 10_000_000
    # The kernel does not split a long sum, so few tiles would leave SMs idle.
    return is_large and count * side**2 >= 2**22 and depth <= 8 * side
