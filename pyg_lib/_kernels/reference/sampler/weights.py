"""Edges by weight. Ranges that share a hub share one reading of its weights."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_lib._kernels.reference.sampler import draw
from pyg_lib._kernels.types.graph import Vector

# Up to this many edges for each draw, reading a range anew costs no more than descending a tree.
_EDGES_PER_DRAW = 32


def read(weight: Vector, edges: Tensor) -> Tensor:
    values = weight.read(edges).double()
    bad = ~values.isfinite() | (values < 0)
    if bad.any():
        raise weight.error(
            f"must be finite and not negative, but edge {int(edges[bad][0])} has weight "
            f"{float(values[bad][0])}"
        )
    return values


def positive(weight: Vector, start: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The edges of positive weight, and the start and count of each range among them."""
    merged_start, merged_count, which = draw.merge(start, count)
    _, edges = draw.every(merged_start, merged_count)
    is_positive = read(weight, edges) > 0
    before = pad(is_positive.cumsum(0), (1, 0))
    first = (merged_count.cumsum(0) - merged_count)[which]
    return edges[is_positive], before[first], before[first + count] - before[first]


def pick(weight: Vector, start: Tensor, count: Tensor, k: int, replace: bool) -> draw.Picks:
    """`k` edges of each range in proportion to weight, or all of positive weight if `k` < 0."""
    if k < 0:
        edges, start, count = positive(weight, start, count)
        owner, at = draw.every(start, count)
        return owner, edges[at]

    def weigh(_: Tensor, edges: Tensor) -> Tensor:
        return read(weight, edges)

    (long,) = (count // _EDGES_PER_DRAW > k).nonzero(as_tuple=True)
    hub_start, hub_count, hub_of = draw.merge(start[long], count[long])
    is_shared = hub_of.bincount() > 1
    alone = count.index_fill(0, long[is_shared[hub_of]], 0)
    picks = [draw.weighted(start, alone, k, replace, weigh)]

    for hubs in draw.blocks(hub_count * is_shared):
        edges, is_padding = draw.padded(hub_start[hubs], hub_count[hubs])
        trees = _Trees(read(weight, edges).masked_fill(is_padding, 0))
        is_served = torch.isin(hub_of, hubs)
        owners, row = long[is_served], torch.searchsorted(hubs, hub_of[is_served])
        columns, is_drawn = trees.draw(row, count[owners], k, replace)
        drawn = start[owners, None] + columns
        picks.append((owners[:, None].expand_as(drawn)[is_drawn], drawn[is_drawn]))
    return draw.by_owner(picks) if len(picks) > 1 else picks[0]


class _Trees:
    """For each row of weights, the logarithms of its sums over 1, 2, 4, ... columns.

    Each edge has an exponential clock that runs at its weight, and the first k to ring are k
    successive draws. A subtree rings with its first edge, so the k earliest subtrees of one level
    hold the k earliest of the next, and no other clock need be drawn (Kool et al., 2019).
    """

    def __init__(self, weight: Tensor) -> None:
        # One column more than any range has, so that each range ends inside the tree.
        width = 1 << weight.size(1).bit_length()
        self.levels = [pad(weight, (0, width - weight.size(1))).log()]
        while (level := self.levels[-1]).size(1) > 2:
            self.levels.append(level[:, ::2].logaddexp(level[:, 1::2]))

    def draw(self, row: Tensor, count: Tensor, k: int, replace: bool) -> tuple[Tensor, Tensor]:
        """`k` of the first `count` columns of each `row`, and which of them have any weight."""
        row, count = row[:, None], count[:, None]
        nodes = row.new_zeros(len(row), k if replace else 1)
        rings_at = torch.zeros_like(nodes, dtype=torch.float64)  # As logarithms.
        for height, cut in reversed(list(enumerate(self._cut_sums(row, count)))):
            children, end = torch.cat([2 * nodes, 2 * nodes + 1], dim=1), count >> height
            rates = self.levels[height][row, children].where(children < end, -math.inf)
            rates = rates.where(children != end, cut)
            wait = torch.empty_like(rates).exponential_().log() - rates
            left, right = wait.chunk(2, dim=1)
            is_first = torch.cat([left <= right, left > right], dim=1)
            # One child rings with its parent. Clocks have no memory, so the other starts anew.
            inherited = rings_at.repeat(1, 2)
            lag = torch.empty_like(rates).exponential_().log() - rates
            rings_at = inherited.where(is_first, inherited.logaddexp(lag))
            rings_at.masked_fill_(rates == -math.inf, math.inf)
            if replace:
                kept = torch.arange(k, device=row.device) + k * (left > right)
            else:
                kept = rings_at.topk(min(k, children.size(1)), largest=False).indices
            nodes, rings_at = children.gather(1, kept), rings_at.gather(1, kept)
        if not replace:
            nodes, order = nodes.sort()
            rings_at = rings_at.gather(1, order)
        return nodes, rings_at < math.inf

    def _cut_sums(self, row: Tensor, count: Tensor) -> list[Tensor]:
        """On each level, the part before column `count` of the node that holds that column."""
        sums = [torch.full_like(row, -math.inf, dtype=torch.float64)]
        for height, level in enumerate(self.levels[:-1]):
            node = count >> height
            left_sibling = level[row, node ^ 1].where(node % 2 == 1, -math.inf)
            sums.append(sums[-1].logaddexp(left_sibling))
        return sums
