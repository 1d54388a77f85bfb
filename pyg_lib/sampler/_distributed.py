"""The ops with which `torch_geometric.distributed` samples one hop on each partition."""

import reprlib
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._kernels.types.graph import first_outside
from pyg_lib._kernels.types.sampling import read_seeds
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments, device_of, result_dtype
from pyg_lib.sampler._request import Request


def _sample(
    rowptr: Tensor, col: Tensor, seed: Tensor, num_neighbors: int, *rest: Any
) -> tuple[Tensor, Tensor, list[int]]:
    """The seeds and then their neighbours, the edges, and where each seed's neighbours start."""
    # The neighbours are a type of their own, since `rowptr` need not cover them.
    request = Request.plain(
        "dist_neighbor_sample", "neighbor", rowptr, col, seed, [num_neighbors], *rest
    )
    check, options = request.check, request.options
    if not options.directed:
        raise check.error("'directed' must be True: one hop on one partition induces no subgraph")
    # PyG passes the seeds' times with every edge type of a temporal sample, which is disjoint.
    request.may_lack_times = options.disjoint
    graph = request.graph()
    seeds, bounds = read_seeds(graph, request.seeds(request.seed, request.seed_time))
    offsets, targets, edges = kernels_on(check.device).sampler.expand_seeds(
        seeds[""], bounds, graph.relations[""], options
    )

    nodes, dtype = torch.cat([seeds[""], targets]), result_dtype(rowptr, col, seed)
    if options.disjoint:
        check.numbering(len(seed), dtype)
        own = torch.arange(len(seed), device=check.device)
        nodes = torch.stack([torch.cat([own, torch.repeat_interleave(offsets.diff())]), nodes], 1)
    return nodes.to(dtype), edges.to(dtype), (offsets + len(seed)).tolist()


def _merge(
    node_ids: list[Tensor],
    edge_ids: list[Tensor],
    cumsums: list[list[int]],
    partition_ids: list[int],
    partition_orders: list[int],
    num_partitions: int,
    num_neighbors: int,
    batch: Tensor | None,
    disjoint: bool,
) -> tuple[Tensor, Tensor, Tensor | None, list[int]]:
    """The neighbours, edges, subgraphs and counts of all partitions, in the order of the seeds."""
    check = Arguments("merge_sampler_outputs", device_of(node_ids))
    lengths = [len(node_ids), len(edge_ids), len(cumsums)]
    if num_partitions < 1 or lengths != [num_partitions] * 3:
        raise check.error(
            "'node_ids', 'edge_ids' and 'cumsum_neighbors_per_node' must have an entry for each "
            f"of 'num_partitions' ({num_partitions}, at least 1), but their lengths are {lengths}"
        )
    parts = [
        _partition(check, *each)
        for each in zip(range(num_partitions), node_ids, edge_ids, cumsums, strict=True)
    ]
    neighbors, edges, counts = map(torch.cat, zip(*parts, strict=True))

    place = _places(check, [len(part[2]) for part in parts], partition_ids, partition_orders)
    start, count = (counts.cumsum(0) - counts)[place], counts[place]
    if disjoint:
        if batch is None or batch.numel() != len(count):
            given = "missing" if batch is None else f"of shape {list(batch.shape)}"
            raise check.error(
                f"'batch' must have an entry for each seed ({len(count)}), but it is {given}"
            )
        batch = check.seeds("batch", batch).values.repeat_interleave(count)
    take = kernels_on(check.device).sampler.take_ranges
    return (
        take(neighbors, start, count).to(neighbors.dtype),
        take(edges, start, count).to(edges.dtype),
        batch if disjoint else None,
        count.tolist(),
    )


def _partition(
    check: Arguments, number: int, node_ids: Tensor, edge_ids: Tensor, cumsum: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """One partition's neighbours, its edges, and how many of them each of its seeds has."""
    nodes = check.vector(f"node_ids[{number}]", node_ids)
    edges = check.vector(f"edge_ids[{number}]", edge_ids)
    offsets = check.integers(cumsum or [0])
    first, last = int(offsets[0]), int(offsets[-1])
    decreases = offsets[1:] < offsets[:-1]  # A difference could wrap around.
    if first < 0 or last > len(nodes) or last - first > len(edges) or decreases.any():
        raise check.error(
            f"'cumsum_neighbors_per_node[{number}]' must be non-decreasing within '{nodes.name}' "
            f"({len(nodes)}) and span at most '{edges.name}' ({len(edges)}), but it is "
            f"{reprlib.repr(cumsum)}"
        )
    return nodes.values[first:last], edges.values[: last - first], offsets.diff()


def _places(check: Arguments, sizes: list[int], ids: list[int], orders: list[int]) -> Tensor:
    """The place of each seed among those of all partitions, which have `sizes` seeds."""
    if len(orders) != len(ids):
        raise check.error(
            f"'partition_orders' must be as long as 'partition_ids' ({len(ids)}), but its length "
            f"is {len(orders)}"
        )
    partition, order = check.integers(ids), check.integers(orders)
    if (bad := first_outside(partition, len(sizes))) is not None:
        raise check.error(f"'partition_ids' must be in [0, {len(sizes)}), but it holds {bad}")
    size = check.integers(sizes)
    if (outside := (order < 0) | (order >= size[partition])).any():
        seed = int(outside.nonzero()[0])
        raise check.error(
            f"'partition_orders' must be below the number of seeds in partition {ids[seed]} "
            f"({sizes[ids[seed]]}), but it holds {orders[seed]}"
        )
    return (size.cumsum(0) - size)[partition] + order


define_opaque(
    "dist_neighbor_sample(Tensor rowptr, Tensor col, Tensor seed, int num_neighbors,"
    " Tensor? node_time=None, Tensor? edge_time=None, Tensor? seed_time=None,"
    " Tensor? edge_weight=None, bool csc=False, bool replace=False, bool directed=True,"
    " bool disjoint=False, str temporal_strategy='uniform') -> (Tensor, Tensor, int[])",
    _sample,
    is_random=True,
)
define_opaque(
    "merge_sampler_outputs(Tensor[] node_ids, Tensor[] edge_ids, int[][] cumsum_neighbors_per_node,"
    " int[] partition_ids, int[] partition_orders, int num_partitions, int num_neighbors,"
    " Tensor? batch, bool disjoint) -> (Tensor, Tensor, Tensor?, int[])",
    _merge,
)
