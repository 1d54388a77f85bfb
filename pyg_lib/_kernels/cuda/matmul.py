"""The typed products on CUDA."""

from functools import partial

from torch import Tensor

from pyg_lib._kernels.cuda._call import call
from pyg_lib._kernels.layout import by_rows, by_rows_or_columns
from pyg_lib._kernels.native import matmul as native

segment_matmul = partial(native.segment_matmul, call)
segment_outer = partial(native.segment_outer, call)
typed_matmul = partial(native.typed_matmul, call)
segment_matmul_backward = partial(native.segment_matmul_backward, call)
segment_syrk = partial(native.segment_syrk, call)


def batched_syrk(a: Tensor, c: Tensor | None, alpha: float, beta: float, shift: float) -> Tensor:
    out = a.new_empty(a.shape[0], a.shape[1], a.shape[1])
    operands = by_rows_or_columns(a), c if c is None else by_rows(c), alpha, beta, shift, out
    call("batched_syrk", a, *operands)
    return out
