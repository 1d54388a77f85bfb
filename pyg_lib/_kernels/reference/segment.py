"""Sums and dot products over gathered rows. Neither keeps a row for each entry."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_lib._runtime.dtypes import widened

_PIECE_ENTRIES = 1024
_BATCH_ELEMENTS = 1 << 22


def gather_sum(
    x: Tensor,
    ptr: Tensor,
    index: Tensor,
    weights: Tensor | None = None,
    mean: bool = False,
    divisor_ptr: Tensor | None = None,
) -> Tensor:
    if x.numel() == 0 or index.numel() == 0:
        return x.new_zeros(ptr.shape[0] - 1, x.shape[1])
    rows = widened(x.detach())
    if divisor_ptr is not None:
        rows = rows / _lengths(divisor_ptr)
    # In two levels, so that the error of a long sum stays small.
    steps = torch.arange(0, len(index), _PIECE_ENTRIES, dtype=ptr.dtype, device=ptr.device)
    cuts = torch.cat([ptr, steps]).sort().values
    pieces = _add_up(rows, cuts, index, None if weights is None else widened(weights.detach()))
    each_piece = torch.arange(len(pieces), dtype=ptr.dtype, device=ptr.device)
    out = _add_up(pieces, torch.searchsorted(cuts, ptr, out_int32=True), each_piece, None)
    # Autograd would not let the caller change a view in place.
    return (out / _lengths(ptr) if mean else out).to(x.dtype).detach()


def gather_dot(
    a: Tensor, a_index: Tensor, b: Tensor, b_index: Tensor, divisor_ptr: Tensor | None
) -> Tensor:
    batch = _BATCH_ELEMENTS // max(a.shape[1], 1) + 1
    batches = zip(a_index.split(batch), b_index.split(batch), strict=True)
    out = torch.cat([(widened(a[left]) * b[right]).sum(1) for left, right in batches])
    return (out if divisor_ptr is None else out / _lengths(divisor_ptr)[b_index, 0]).to(a.dtype)


def _add_up(rows: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None) -> Tensor:
    # Unlike `index_add_`, this adds in a fixed order on a GPU too.
    return embedding_bag(index, rows, ptr, mode="sum", per_sample_weights=weights)[:-1]


def _lengths(ptr: Tensor) -> Tensor:
    return ptr.diff().clamp(min=1).unsqueeze(1)
