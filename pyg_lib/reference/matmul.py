"""The typed products as loops of `torch.mm`. Each type writes its own slice of the result."""

import torch
from torch import Tensor


def segment_matmul(x: Tensor, ptr: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out = x.new_empty((x.shape[0], weight.shape[2]))
    sizes = ptr.diff().tolist()
    for t, (rows, result) in enumerate(zip(_split(x, sizes), _split(out, sizes), strict=True)):
        linear(rows, weight[t], None if bias is None else bias[t], result)
    return out


def segment_outer(
    a: Tensor, ptr: Tensor, b: Tensor, with_sums: bool
) -> tuple[Tensor, Tensor | None]:
    sizes = ptr.diff().tolist()
    out = a.new_empty((len(sizes), a.shape[1], b.shape[1]))
    sums = b.new_empty((len(sizes), b.shape[1])) if with_sums else None
    for t, (left, right) in enumerate(zip(_split(a, sizes), _split(b, sizes), strict=True)):
        _outer(left, right, out[t], None if sums is None else sums[t])
    return out, sums


def grouped_matmul(
    xs: list[Tensor], weights: list[Tensor], biases: list[Tensor], outs: list[Tensor]
) -> None:
    for i, out in enumerate(outs):
        linear(xs[i], weights[i], biases[i] if biases else None, out)


def grouped_outer(a: list[Tensor], b: list[Tensor], outs: list[Tensor], sums: list[Tensor]) -> None:
    for i, out in enumerate(outs):
        _outer(a[i], b[i], out, sums[i] if sums else None)


def first_fall(ptr: Tensor) -> int:
    falls = (ptr[1:] < ptr[:-1]).nonzero()
    return int(falls[0]) if len(falls) else -1


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    if bias is None:
        torch.mm(x, weight, out=out)
    else:
        torch.addmm(bias, x, weight, out=out)


def _split(rows: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    return rows.split_with_sizes(sizes) if sizes else ()


def _outer(a: Tensor, b: Tensor, out: Tensor, sums: Tensor | None) -> None:
    torch.mm(a.T, b, out=out)
    if sums is not None:
        torch.sum(b, 0, out=sums)
