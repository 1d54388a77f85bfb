"""Searches among points."""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from pyg_lib._kernels.types.own_row import OwnRow

# The most distances that exist at a time, unless one query alone has more candidates.
_CPU_PAIRS, _ACCELERATOR_PAIRS = 1 << 17, 1 << 24


def neighbors(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, r: float | None, own_row: OwnRow
) -> Tensor:
    bound = None if r is None else x.new_tensor(r).square()
    found = [torch.empty(2, 0, dtype=torch.int64, device=x.device)]
    if k == 0:
        return found[0]
    is_special, own_distance = _own_rows(x, y, own_row, has_radius=r is not None)
    for of_x, of_y in zip(pairwise(ptr_x.tolist()), pairwise(ptr_y.tolist()), strict=True):
        example = (torch.arange(*rows, device=x.device) for rows in (of_x, of_y))
        for points, queries in _groups(x, y, k + (own_row == OwnRow.SKIPPED), bound, *example):
            gaps = (a[:, None] - b for a, b in zip(y[queries].T, x[points].T, strict=True))
            distances = _add_squares(gaps, x.new_zeros(len(queries), len(points)), math.inf)
            own = queries.where(is_special[queries], -1)
            distances.masked_fill_(own[:, None] == points, own_distance)
            distances, columns = _lowest(distances, min(k, len(points)))
            pairs = torch.stack([queries[:, None].expand_as(columns), points[columns]])
            found.append(pairs.flatten(1) if bound is None else pairs[:, distances < bound])
    pairs = torch.cat(found, dim=1)
    return pairs.index_select(1, pairs[0].argsort(stable=True))


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, starts: Tensor) -> Tensor:
    """For each example: its start, then always the first other row farthest from those chosen."""
    out = torch.empty(int(out_ptr[-1]), dtype=torch.int64, device=x.device)
    examples = zip(pairwise(ptr.tolist()), pairwise(out_ptr.tolist()), starts.tolist(), strict=True)
    for (begin, end), steps, start in examples:
        axes = x[begin:end].T.contiguous()
        distances = x.new_full((end - begin,), math.inf)
        chosen = out.new_tensor([start - begin])
        for step in range(*steps):
            out[step : step + 1] = chosen + begin
            gaps = iter(axes - axes.index_select(1, chosen))
            distances = distances.minimum(_add_squares(gaps, torch.zeros_like(distances), math.inf))
            chosen = distances.index_fill_(0, chosen, -1).argmax(0, keepdim=True)
    return out


def _own_rows(x: Tensor, y: Tensor, own_row: OwnRow, has_radius: bool) -> tuple[Tensor, float]:
    """Which queries treat their own row apart, and the distance that then puts it in its place."""
    is_special = y.new_full((len(y),), own_row == OwnRow.SKIPPED, dtype=torch.bool)
    if own_row != OwnRow.FIRST_IF_EQUAL:
        return is_special, math.inf
    x, y = x[: len(y)], y[: len(x)]
    # A radius holds no point that is not finite.
    agree = x - y == 0 if has_radius else (x == y) | (x.isnan() & y.isnan())
    is_special[: len(y)] = agree.all(1)
    return is_special, -1


def _groups(
    x: Tensor, y: Tensor, k: int, bound: Tensor | None, points: Tensor, queries: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Cuts the queries into small groups, each with the points that can be its neighbours."""
    if len(points) == 0 or len(queries) == 0:
        return
    budget = _CPU_PAIRS if x.is_cpu else _ACCELERATOR_PAIRS
    if len(queries) == 1 or len(queries) * len(points) <= budget:
        yield points, queries
        return
    axes = y[queries].T
    order = axes[(axes.amax(1) - axes.amin(1)).argmax()].argsort() if len(axes) else slice(None)
    for half in queries[order].chunk(2):
        # No query is nearer to a point than their box is, nor farther than its far corner.
        low, high = y[half].T.unsqueeze(2).aminmax(dim=1)
        at = x[points].T.contiguous()
        near = _add_squares(iter(at - at.clamp(low, high)), x.new_zeros(len(points)), 0)
        far = _add_squares(iter((at - low).maximum(high - at)), torch.zeros_like(near), math.inf)
        reach = far.topk(min(k, len(far)), largest=False).values[-1]
        reach = reach if bound is None else reach.minimum(bound)
        yield from _groups(x, y, k, bound, points[near <= reach], half)


def _add_squares(gaps: Iterator[Tensor], total: Tensor, nan: float) -> Tensor:
    """Axis by axis, so that equal gaps give equal bits whatever the shapes."""
    for gap in gaps:
        total += gap.square_()
    return total.nan_to_num_(nan, posinf=math.inf)


def _lowest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `topk`, but ties go to the first column."""
    last = values.topk(k, largest=False).values[:, -1:]
    below, tied = values < last, values == last
    is_kept = below | (tied & (tied.cumsum(1) <= k - below.sum(1, keepdim=True)))
    columns = is_kept.nonzero()[:, 1].reshape(-1, k)
    kept, order = values.gather(1, columns).sort(stable=True)
    return kept, columns.gather(1, order)
