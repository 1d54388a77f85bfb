"""Draws negatives in a few ops, where PyG retries late ones and sums all weights for each batch."""

import copy

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling


class Candidates:
    """The nodes of one type. With times they are sorted, so that those in time come first."""

    def __init__(self, count: int, time: Tensor | None, weight: Tensor | None) -> None:
        self._count = count
        self._time = self._order = None
        if time is not None:
            self._time, self._order = (each.cpu() for each in time.sort(stable=True))
        if weight is not None and self._order is not None:
            weight = weight.cpu()[self._order]
        self._sums = None if weight is None else weight.cpu().cumsum(0, dtype=torch.float64)

    def draw(self, count: int, latest: Tensor | None) -> Tensor:
        """Draw i is no later than `latest[i % len(latest)]`, or else is the earliest node."""
        if self._time is None and self._sums is None:
            return torch.randint(self._count, (count,))
        last = torch.tensor(self._count - 1)
        if self._time is not None and latest is not None:
            dtype = torch.promote_types(torch.result_type(self._time, latest), torch.uint8)
            self._time, latest = self._time.to(dtype), latest.to(dtype)  # Not in each call anew.
            last = torch.searchsorted(self._time, latest, right=True).sub_(1).clamp_(min=0)
            last = last.repeat(-(-count // len(last)))[:count]
        draws = torch.rand(count, dtype=torch.float64)
        if self._sums is None:
            places = draws.mul_(last + 1).long()
        else:
            places = torch.searchsorted(self._sums, draws.mul_(self._sums[last]), right=True)
            places.clamp_(max=last)
        return places if self._order is None else self._order[places]


class Negatives(NegativeSampling):
    """For one type of links."""

    def __init__(self, given: NegativeSampling, src: Candidates, dst: Candidates) -> None:
        super().__init__(given.mode, given.amount, given.src_weight, given.dst_weight)
        self._ends = {"src": src, "dst": dst}
        self._latest: Tensor | None = None

    def until(self, latest: Tensor | None) -> "Negatives":
        """For links with these times."""
        timed = copy.copy(self)
        timed._latest = latest
        return timed

    def sample(self, num_samples: int, endpoint: str, num_nodes: int | None = None) -> Tensor:
        return self._ends[endpoint].draw(num_samples, self._latest)
