"""The edges among sampled nodes, in memory that follows the sample and the largest degree.

A sampled node is a key, `node * subgraphs + subgraph`. Each source has a range of candidate edges.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler import draw
from pyg_lib._kernels.types.graph import Graph


def edges_into(
    targets: Tensor, subgraphs: int, graph: Graph, start: Tensor, count: Tensor, subgraph: Tensor
) -> Tensor:
    """The rows (range, position of the target, edge), by range and then by edge."""
    found = [targets.new_empty(3, 0)]
    if len(targets) == 0:
        return found[0]
    keys, position = targets.sort(stable=True)

    def keep(owner: Tensor, edges: Tensor) -> None:
        at, is_sampled = _search(keys, graph.targets(edges) * subgraphs + subgraph[owner])
        found.append(torch.stack([owner[is_sampled], position[at[is_sampled]], edges[is_sampled]]))

    # Where several subgraphs share a hub, the small ones look their nodes up among its edges.
    members = _Members(keys.unique_consecutive(), subgraphs)
    (long,) = (count > members.count[subgraph]).nonzero(as_tuple=True)
    hub_of = draw.merge(start[long], count[long])[2]
    at_hubs = long[hub_of.bincount()[hub_of] > 1]
    for owner, edges in members.edges_from_hubs(
        graph, start[at_hubs], count[at_hubs], subgraph[at_hubs]
    ):
        keep(at_hubs[owner], edges)

    scanned = count.index_fill(0, at_hubs, 0)
    for part in _parts(scanned):
        owner, edges = draw.every(start[part], scanned[part])
        keep(owner + part.start, edges)

    rows = torch.cat(found, dim=1)
    if len(at_hubs) > 0:
        rows = rows[:, rows[2].argsort()]
        rows = rows[:, rows[0].argsort(stable=True)]
    return rows


class _Members:
    """The nodes of each subgraph, as ranks among the nodes of all."""

    def __init__(self, keys: Tensor, subgraphs: int) -> None:
        self.ids, rank = (keys // subgraphs).unique_consecutive(return_inverse=True)
        self.rank = rank[(keys % subgraphs).argsort()]
        self.count = (keys % subgraphs).bincount(minlength=subgraphs)
        self.start = self.count.cumsum(0) - self.count

    def edges_from_hubs(
        self, graph: Graph, start: Tensor, count: Tensor, subgraph: Tensor
    ) -> Iterator[draw.Picks]:
        """The edges of each range that lead into its subgraph, some hubs at a time."""
        hub_start, hub_count, hub_of = draw.merge(start, count)
        for hubs in _parts(hub_count):
            hub, edges = draw.every(hub_start[hubs], hub_count[hubs])
            rank, is_sampled = _search(self.ids, graph.targets(edges))
            links, order = ((hub + hubs.start) * len(self.ids) + rank)[is_sampled].sort()
            edges = edges[is_sampled][order]

            (served,) = ((hubs.start <= hub_of) & (hub_of < hubs.stop)).nonzero(as_tuple=True)
            for part in _parts(self.count[subgraph[served]]):
                own = subgraph[served[part]]
                asker, member = draw.every(self.start[own], self.count[own])
                owner = served[part][asker]
                wanted = hub_of[owner] * len(self.ids) + self.rank[member]
                first = torch.searchsorted(links, wanted)
                asker, at = draw.every(first, torch.searchsorted(links, wanted, right=True) - first)
                owner = owner[asker]
                is_in_time = edges[at] < (start + count)[owner]
                yield owner[is_in_time], edges[at[is_in_time]]


def _search(ascending: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Where each value first occurs, and whether it does."""
    at = torch.searchsorted(ascending, values).clamp_(max=len(ascending) - 1)
    return at, ascending[at] == values


def _parts(count: Tensor) -> Iterator[slice]:
    """Runs of ranges that, apart from their last, have fewer than a block of edges together."""
    block = (count.cumsum(0) - count) // draw.BLOCK_SIZE
    first = 0
    for size in block.unique_consecutive(return_counts=True)[1].tolist():
        yield slice(first, first + size)
        first += size
