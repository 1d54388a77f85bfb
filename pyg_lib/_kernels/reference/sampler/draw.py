"""Picking edges from many ranges at once.

Range i is the `count[i]` edges from `start[i]` on. A pick is a pair (owner, edge), where the owner
is the number of the range. Picks come ordered by owner, and distinct ones in stored order.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

Picks = tuple[Tensor, Tensor]

# The most weights held at once, unless a single range has more.
BLOCK_SIZE = 1 << 20


def below(bound: Tensor) -> Tensor:
    """A uniform integer in [0, bound) for each bound."""
    # A scaled float would miss most edges of a hub. The bias here is under bound / 2**62.
    return torch.randint(1 << 62, bound.shape, device=bound.device) % bound


def every(start: Tensor, count: Tensor) -> Picks:
    """Every edge once."""
    owner = torch.repeat_interleave(count)
    shift = start + count - count.cumsum(0)
    return owner, shift[owner] + torch.arange(owner.numel(), device=owner.device)


def merge(start: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The longest range from each start, and which of them each range is the beginning of.

    Many subgraphs can share a hub, each up to its own time. This lets its edges be read once.
    """
    distinct, which = start.unique(return_inverse=True)
    return distinct, torch.zeros_like(distinct).scatter_reduce_(0, which, count, "amax"), which


def uniform(start: Tensor, count: Tensor, k: int, replace: bool) -> Picks:
    """`k` edges of each range, as far as it has them, at a cost that ignores its length."""
    if replace:
        owner = torch.repeat_interleave((count > 0) * k)
        return owner, start[owner] + below(count[owner])

    owner, edges = every(start, count.clamp(max=k))
    is_long = count // 2 > k
    for ranges, subsets in ((count > k) & ~is_long, _by_shuffling), (is_long, _by_redrawing):
        if ranges.any():
            edges[ranges[owner]] = (start[ranges, None] + subsets(count[ranges], k)).flatten()
    return owner, edges


def by_quota(quota: Tensor, pick: Callable[[Tensor, int], Picks]) -> Picks:
    """Picks where each range has its own k. `pick(ranges, k)` serves all that share one."""
    picks = [(quota[:0], quota[:0])]
    for k in quota[quota > 0].unique().tolist():
        ranges = (quota == k).nonzero().flatten()
        owner, edges = pick(ranges, k)
        picks.append((ranges[owner], edges))
    return by_owner(picks)


def by_owner(picks: list[Picks]) -> Picks:
    owners, edges = map(torch.cat, zip(*picks, strict=True))
    owners, order = owners.sort(stable=True)
    return owners, edges[order]


def _by_shuffling(count: Tensor, k: int) -> Tensor:
    """A sorted k-subset of each [0, count), for counts not far above `k`."""
    slots = torch.arange(int(count.max()), device=count.device)
    keys = torch.randint(1 << 62, (count.numel(), slots.numel()), device=count.device)
    return keys.masked_fill_(slots >= count[:, None], -1).topk(k).indices.sort().values


def _by_redrawing(count: Tensor, k: int) -> Tensor:
    """A sorted k-subset of each [0, count), for counts above `2 * k`.

    Drawing again in place of every repeat favours no value, so all subsets are equally likely.
    Each round removes over half of the repeats, on average.
    """
    subsets = below(count[:, None].expand(-1, k))
    pending = torch.arange(count.numel(), device=count.device)
    while pending.numel() > 0:
        drawn = subsets[pending].sort().values
        row, slot = (drawn[:, 1:] == drawn[:, :-1]).nonzero(as_tuple=True)
        drawn[row, slot] = below(count[pending[row]])
        subsets[pending] = drawn
        pending = pending[row.unique_consecutive()]
    return subsets


def weighted(
    start: Tensor, count: Tensor, k: int, replace: bool, weigh: Callable[[Tensor, Tensor], Tensor]
) -> Picks:
    """`k` edges of each range in proportion to their weight, and never one of weight zero.

    `weigh(owners, edges)` gives the fp64 weights of a matrix that has each owner's edges as a row.
    """
    picks = [(count[:0], count[:0])]
    for owners in blocks(count):
        edges, is_padding = padded(start[owners], count[owners])
        weight = weigh(owners, edges).masked_fill(is_padding, 0)
        drawn = _by_inversion(weight, k) if replace else _by_racing(weight, k)
        keep = weight.gather(1, drawn) > 0
        picks.append((owners[:, None].expand_as(drawn)[keep], edges.gather(1, drawn)[keep]))
    return by_owner(picks)


def padded(start: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Each range's edges as a row, and where that only repeats the last."""
    slots = torch.arange(int(count.max()), device=count.device)
    return start[:, None] + slots.minimum(count[:, None] - 1), slots >= count[:, None]


def blocks(count: Tensor) -> Iterator[Tensor]:
    """The ranges that are not empty, in groups that padding to one length at most doubles."""
    ranges = count.nonzero().flatten()
    magnitude = count[ranges].float().log2().ceil().long()
    for bits in magnitude.unique().tolist():
        yield from ranges[magnitude == bits].split(max(BLOCK_SIZE >> bits, 1))


def _by_inversion(weight: Tensor, k: int) -> Tensor:
    """`k` independent columns of each row."""
    cumulative = (weight / weight.amax(1, keepdim=True)).nan_to_num_(0).cumsum(1)
    # A level in (0, total] is first reached at a column of positive weight.
    level = (1 - weight.new_empty(weight.size(0), k).uniform_()) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, level)


def _by_racing(weight: Tensor, k: int) -> Tensor:
    """Up to `k` distinct columns of each row, sorted.

    The first k of exponential clocks with these rates are distributed as k successive draws.
    """
    log_time = torch.rand_like(weight).log().neg().log() - weight.log()
    return log_time.topk(min(k, weight.size(1)), largest=False).indices.sort().values
