"""The segment products for matrices that consist of the blocks on their diagonal."""

import itertools

from torch import Tensor

from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.dtypes import widened


def block_matmul(x: Tensor, ptr: Tensor, weight: Tensor) -> Tensor:
    out = x.new_empty(*x.shape[:2], weight.shape[3])
    with without_autocast():
        for t, (start, end) in enumerate(itertools.pairwise(ptr.tolist())):
            out[start:end] = (_by_block(x[start:end]) @ widened(weight[t].detach())).transpose(0, 1)
    return out


def block_outer(a: Tensor, ptr: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(len(ptr) - 1, *a.shape[1:], b.shape[2])
    with without_autocast():
        for t, (start, end) in enumerate(itertools.pairwise(ptr.tolist())):
            out[t] = _by_block(a[start:end]).mT @ _by_block(b[start:end])
    return out


def _by_block(rows: Tensor) -> Tensor:
    return widened(rows.detach()).transpose(0, 1)
