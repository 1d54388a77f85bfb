"""The products over lists. A list travels as its length and then its tensors."""

from collections.abc import Callable

from torch import Tensor

from pyg_lib._kernels import results
from pyg_lib._kernels.layout import by_rows, by_rows_or_columns
from pyg_lib._kernels.native.matmul import Call
from pyg_lib._kernels.protocols.matmul import Tensors


def grouped_matmul(call: Call, xs: Tensors, weights: Tensors, biases: Tensors) -> list[Tensor]:
    outs = results.of_products(xs, weights)
    operands = *_rows(xs), *_rows(weights, by_rows_or_columns), *_rows(biases)
    call("grouped_matmul", outs[0], *operands, len(outs), *outs)
    return outs


def grouped_outer(call: Call, a: Tensors, b: Tensors, outs: Tensors, sums: Tensors) -> None:
    call("grouped_outer", outs[0], *_rows(a), *_rows(b), len(outs), *outs, len(sums), *sums)


def grouped_matmul_backward(
    call: Call, grads: Tensors, xs: Tensors, weights: Tensors, with_xs: bool, with_biases: bool
) -> tuple[Tensors, Tensors, Tensors]:
    lists = results.of_gradients(grads, weights, with_xs, bool(xs), with_biases)
    operands = *_rows(grads), *_rows(xs), *_rows(weights if with_xs else (), by_rows_or_columns)
    call(
        "grouped_matmul_backward",
        grads[0],
        *operands,
        *(part for each in lists for part in (len(each), *each)),
    )
    return lists


def _rows(tensors: Tensors, lay_out: Callable[[Tensor], Tensor] = by_rows) -> tuple[object, ...]:
    is_ready = all(map(Tensor.is_contiguous, tensors))
    return len(tensors), *(tensors if is_ready else map(lay_out, tensors))
