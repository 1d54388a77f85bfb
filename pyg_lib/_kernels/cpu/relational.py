"""The passes of `relational_matmul` on the CPU."""

from functools import partial

from torch import Tensor

from pyg_lib._kernels.cpu import matmul, segment
from pyg_lib._kernels.cpu._call import BLAS_SIDE, call, suits_blas
from pyg_lib._kernels.native import relational as native
from pyg_lib._kernels.reference import relational as reference
from pyg_lib._kernels.types.pairs import PairIndex

diagonal_matmul = partial(native.diagonal_matmul, call)
diagonal_matmul_backward = partial(native.diagonal_matmul_backward, call)
relational_matmul_backward = partial(native.relational_matmul_backward, call)


def relational_matmul(
    x: Tensor, weight: Tensor, edge_weight: Tensor | None, index: PairIndex, mean: bool
) -> tuple[Tensor, Tensor]:
    k = weight.shape[1]
    if k > BLAS_SIDE and weight.dim() == 3 and suits_blas(x, k, weight.shape[2]):
        return reference.relational_matmul(
            x, weight, edge_weight, index, mean, segment.gather_sum, matmul.segment_matmul
        )
    return native.relational_matmul(call, x, weight, edge_weight, index, mean)
