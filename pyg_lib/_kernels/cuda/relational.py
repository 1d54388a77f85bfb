"""The passes of `relational_matmul` on CUDA."""

from functools import partial

from pyg_lib._kernels.cuda._call import call
from pyg_lib._kernels.native import relational as native

relational_matmul = partial(native.relational_matmul, call)
relational_matmul_backward = partial(native.relational_matmul_backward, call)
