"""The products with blocks. The kernels take all blocks of a row as one."""

from torch import Tensor

from pyg_lib._kernels.layout import by_rows, by_rows_or_columns
from pyg_lib._kernels.native.matmul import Call


class Blocks:
    def __init__(self, call: Call) -> None:
        self.call = call

    def block_matmul(self, x: Tensor, ptr: Tensor, weight: Tensor) -> Tensor:
        out = x.new_empty(*x.shape[:2], weight.shape[3])
        operands = by_rows(x.flatten(1)), ptr, by_rows_or_columns(weight), out.flatten(1)
        self.call("block_matmul", x, *operands, None)
        return out

    def block_outer(self, a: Tensor, ptr: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty(ptr.shape[0] - 1, *a.shape[1:], b.shape[2])
        self.call("block_outer", a, by_rows(a.flatten(1)), ptr, by_rows(b.flatten(1)), out, None)
        return out
