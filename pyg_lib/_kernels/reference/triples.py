"""Products of gathered rows, for so few edges at a time that their rows take little memory."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_lib._kernels.reference.segment import gather_sum
from pyg_lib._kernels.reference.sort import counting_sort
from pyg_lib._runtime.dtypes import wide_dtype, widened

_BATCH_ELEMENTS = 1 << 22


def narrow_ids(
    edge_index: Tensor, edge_type: Tensor | None, counts: tuple[int, int, int]
) -> tuple[Tensor, Tensor]:
    sides = [*edge_index, *([] if edge_type is None else [edge_type])]
    record = edge_index.new_zeros(2, dtype=torch.int32)
    for side, count in zip(sides, counts, strict=False):
        if len(side):
            lowest, highest = side.aminmax()
            record[0] |= (lowest < 0) | (highest >= count)
    return torch.stack([side.int() for side in sides]), record


def dots(
    a: Tensor, a_ids: Tensor, b: Tensor, b_ids: Tensor, c: Tensor | None, c_ids: Tensor | None
) -> Tensor:
    out = a.new_empty(len(a_ids), dtype=wide_dtype(a.dtype))
    for some in _batches(a, a_ids):
        out[some] = (_products(a, a_ids, c, c_ids, some) * b.detach()[b_ids[some]]).sum(1)
    return out


def sums(
    weights: Tensor | None,
    a: Tensor,
    a_ids: Tensor,
    b: Tensor | None,
    b_ids: Tensor | None,
    ids: Tensor,
    count: int,
) -> Tensor:
    ptr, order = counting_sort(ids, count)
    out = a.new_zeros(count, a.shape[1], dtype=wide_dtype(a.dtype))
    for some in _batches(a, a_ids):
        edges = order[some]
        terms = _products(a, a_ids, b, b_ids, edges)
        own_ptr = (ptr - some.start).clamp(0, len(terms))
        out += gather_sum(terms, own_ptr, None, None if weights is None else weights[edges])
    return out.to(a.dtype)


def _batches(x: Tensor, ids: Tensor) -> Iterator[slice]:
    size = _BATCH_ELEMENTS // max(x.shape[1], 1) + 1
    return (slice(first, first + size) for first in range(0, len(ids), size))


def _products(
    a: Tensor, a_ids: Tensor, b: Tensor | None, b_ids: Tensor | None, edges: Tensor | slice
) -> Tensor:
    rows = widened(a.detach()[a_ids[edges]])
    return rows if b is None or b_ids is None else rows * b.detach()[b_ids[edges]]
