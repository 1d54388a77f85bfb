"""The passes of `relational_matmul` on CUDA."""

from functools import partial

from pyg_lib._kernels.cuda._call import call
from pyg_lib._kernels.native import relational as native

diagonal_matmul = partial(native.diagonal_matmul, call)
diagonal_matmul_backward = partial(native.diagonal_matmul_backward, call)
relational_matmul = partial(native.relational_matmul, call)
relational_matmul_backward = partial(native.relational_matmul_backward, call)
