"""The spline basis on CUDA, where the reference's launches cost more than their work."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader


def basis(pseudo: Tensor, sizes: Tensor, spans: Tensor, degree: int) -> tuple[Tensor, Tensor]:
    out = pseudo.new_empty(pseudo.shape[0], (degree + 1) ** pseudo.shape[1])
    index = torch.empty_like(out, dtype=torch.int64)
    operands = (tensor.contiguous() for tensor in (pseudo, sizes.long(), spans))
    loader.load("cuda").spline_basis(*operands, degree, out, index)
    return out, index
