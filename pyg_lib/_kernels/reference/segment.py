"""Reductions over gathered rows. None keeps a row for each entry."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_lib._runtime.dtypes import widened

_PIECE_ENTRIES = 1024
_BATCH_ELEMENTS = 1 << 22


def gather_sum(
    x: Tensor,
    ptr: Tensor,
    index: Tensor | None,
    weights: Tensor | None = None,
    mean: bool = False,
    divisor_ptr: Tensor | None = None,
) -> Tensor:
    index = torch.arange(len(x), dtype=ptr.dtype, device=x.device) if index is None else index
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


def gather_add(x: Tensor, ptr: Tensor, index: Tensor, out: Tensor) -> None:
    out += gather_sum(x, ptr, index)


def spread(x: Tensor, ptr: Tensor, rows: int, mean: bool) -> Tensor:
    return (x / _lengths(ptr) if mean else x).repeat_interleave(ptr.diff(), 0, output_size=rows)


def softmax(x: Tensor, ptr: Tensor, index: Tensor | None) -> Tensor:
    segment, rows = torch.repeat_interleave(ptr.diff().long(), output_size=len(x)), widened(x)
    if index is not None:
        segment = torch.empty_like(segment).index_put_((index,), segment)
    peaks = rows.new_full((len(ptr) - 1, x.shape[1]), torch.finfo(rows.dtype).min)
    peaks.scatter_reduce_(0, segment[:, None].expand_as(rows), rows, "amax")
    powers = (rows - peaks[segment]).exp()
    return (powers / gather_sum(powers, ptr, index).clamp(min=1)[segment]).to(x.dtype)


def gather_extreme(
    x: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None, is_max: bool, with_ties: bool
) -> tuple[Tensor, Tensor | None]:
    out = x.new_full((len(ptr) - 1, x.shape[1]), -torch.inf if is_max else torch.inf)
    for segment, row, factor in _batches(x, ptr, index, weights):
        messages = factor * x[row]
        out.scatter_reduce_(
            0, segment[:, None].expand_as(messages), messages, "amax" if is_max else "amin"
        )
    out.masked_fill_(ptr.diff()[:, None] == 0, 0)
    if not with_ties:
        return out, None
    ties = (out == 0).int()
    for segment, row, factor in _batches(x, ptr, index, weights):
        ties.index_add_(0, segment, (factor * x[row] == out[segment]).int())
    return out, ties.to(x.dtype)


def gather_matches(
    x: Tensor, extremes: Tensor, shares: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None
) -> Tensor:
    out = widened(x.new_zeros(x.shape))
    for segment, row, factor in _batches(x, ptr, index, weights):
        matches = factor * x[segment] == extremes[row]
        # Unlike `index_add_`, this adds in a fixed order on a GPU too.
        out.index_put_((segment,), matches * widened(shares[row]) * factor, accumulate=True)
    return out.to(x.dtype)


def gather_dot(
    a: Tensor, a_index: Tensor, b: Tensor, b_index: Tensor, divisor_ptr: Tensor | None
) -> Tensor:
    batch = _BATCH_ELEMENTS // max(a.shape[1], 1) + 1
    batches = zip(a_index.split(batch), b_index.split(batch), strict=True)
    out = torch.cat([(widened(a[left]) * b[right]).sum(1) for left, right in batches])
    return (out if divisor_ptr is None else out / _lengths(divisor_ptr)[b_index, 0]).to(a.dtype)


def _batches(
    x: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None
) -> Iterator[tuple[Tensor, Tensor, Tensor | int]]:
    """The segments, rows and weights of so few entries that a row for each takes little memory."""
    segments = torch.repeat_interleave(ptr.diff().long(), output_size=len(index))
    size = _BATCH_ELEMENTS // max(x.shape[1], 1) + 1
    for first in range(0, len(index), size):
        some = slice(first, first + size)
        yield segments[some], index[some], 1 if weights is None else weights[some, None]


def _add_up(rows: Tensor, ptr: Tensor, index: Tensor, weights: Tensor | None) -> Tensor:
    # Unlike `index_add_`, this adds in a fixed order on a GPU too.
    return embedding_bag(index, rows, ptr, mode="sum", per_sample_weights=weights)[:-1]


def _lengths(ptr: Tensor) -> Tensor:
    return ptr.diff().clamp(min=1).unsqueeze(1)
