"""The products over lists on CUDA."""

from functools import partial

from pyg_lib._kernels.cuda._call import call
from pyg_lib._kernels.native import grouped as native

grouped_matmul = partial(native.grouped_matmul, call)
grouped_outer = partial(native.grouped_outer, call)
grouped_matmul_backward = partial(native.grouped_matmul_backward, call)
