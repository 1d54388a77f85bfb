"""`neighbor_sample`, `hetero_neighbor_sample` and their ops."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._request import Request, TypedSample
from pyg_lib.sampler._types import EdgeType, key_of

T = TypeVar("T")
Sample = tuple[Tensor, Tensor, Tensor, Tensor | None, list[int], list[int]]
HeteroSample = tuple[
    dict[EdgeType, Tensor],
    dict[EdgeType, Tensor],
    dict[str, Tensor],
    dict[EdgeType, Tensor] | None,
    dict[str, list[int]],
    dict[EdgeType, list[int]],
]


def neighbor_sample(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: list[int],
    node_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    seed_time: Tensor | None = None,
    edge_weight: Tensor | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> Sample:
    """Samples the neighbourhood of `seed`. Each hop expands the nodes that the last one found.

    Args:
        rowptr: [N + 1], the offsets of each node's edges in `col`.
        col: [E], the node that each edge leads to.
        seed: [S], the start nodes.
        num_neighbors: For each hop, the edges to draw per node. A negative number takes all.
        node_time: [N]. Only neighbours no later than their seed's time are followed. Needs
            `disjoint`, and each node's edges stored in ascending time.
        edge_time: [E], the same for edges. Needs `seed_time` too.
        seed_time: [S], the time of each seed, by default its `node_time`. Times may have any
            real dtypes, and are compared exactly.
        edge_weight: [E]. Edges are drawn in proportion to it, and none of weight 0 is returned.
        csc: Swaps `row` and `col` in the result, for a graph stored by columns.
        replace: Draws with replacement.
        directed: If false, returns all edges among the sampled nodes, not only those followed.
        disjoint: Grows a separate subgraph from each seed.
        temporal_strategy: `"uniform"` draws from all edges in time, `"last"` from the latest.
        return_edge_id: If false, `edge_id` is `None`.

    Returns:
        `(row, col, node_id, edge_id, nodes_per_hop, edges_per_hop)`. `row` and `col` are positions
        in `node_id`, which starts with the seeds and, with `disjoint`, has the rows (seed position,
        node). `edge_id` holds positions in the given `col`.
    """
    if not torch.jit.is_scripting():
        num_neighbors = _as_fanouts("neighbor_sample", "num_neighbors", num_neighbors)
    sample: Sample = torch.ops.pyg.neighbor_sample(
        rowptr, col, seed, num_neighbors, node_time, edge_time, seed_time, edge_weight,
        csc, replace, directed, disjoint, temporal_strategy, return_edge_id,
    )  # fmt: skip
    return sample


def hetero_neighbor_sample(
    rowptr_dict: dict[EdgeType, Tensor],
    col_dict: dict[EdgeType, Tensor],
    seed_dict: dict[str, Tensor],
    num_neighbors_dict: dict[EdgeType, list[int]],
    node_time_dict: dict[str, Tensor] | None = None,
    edge_time_dict: dict[EdgeType, Tensor] | None = None,
    seed_time_dict: dict[str, Tensor] | None = None,
    edge_weight_dict: dict[EdgeType, Tensor] | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> HeteroSample:
    """`neighbor_sample` with a dictionary by node or edge type for each argument and result.

    The edge type `(src, relation, dst)` expands `src` nodes, or `dst` nodes with `csc`. Either way
    `row` holds positions in `node_id[src]` and `col` in `node_id[dst]`. A type that a dictionary of
    times or weights leaves out is sampled without them. The results have an entry for every type.
    """
    edge_types = {key_of(edge_type): edge_type for edge_type in rowptr_dict}

    def by_key(values: dict[EdgeType, T] | None) -> dict[str, T]:
        return {key_of(edge_type): value for edge_type, value in (values or {}).items()}

    def by_type(values: dict[str, T]) -> dict[EdgeType, T]:
        return {edge_types[key]: value for key, value in values.items()}

    fanouts = {
        key: _as_fanouts("hetero_neighbor_sample", "num_neighbors_dict", each)
        for key, each in by_key(num_neighbors_dict).items()
    }
    row, col, node_id, edge_id, nodes_per_hop, edges_per_hop = torch.ops.pyg.hetero_neighbor_sample(
        list(seed_dict), list(rowptr_dict), by_key(rowptr_dict), by_key(col_dict), seed_dict,
        fanouts, node_time_dict, by_key(edge_time_dict), seed_time_dict,
        by_key(edge_weight_dict), csc, replace, directed, disjoint, temporal_strategy,
        return_edge_id,
    )  # fmt: skip
    edge_id = None if edge_id is None else by_type(edge_id)
    return by_type(row), by_type(col), node_id, edge_id, nodes_per_hop, by_type(edges_per_hop)


def _as_fanouts(op: str, name: str, fanouts: list[int]) -> list[int]:
    return [as_count(op, name, fanout) for fanout in fanouts]


def _kernel(*arguments: Any) -> tuple[Any, ...]:
    results = Request.plain("neighbor_sample", "", *arguments).run()
    return tuple(None if result is None else result[""] for result in results)


def _hetero_kernel(*arguments: Any) -> TypedSample:
    return Request.typed("hetero_neighbor_sample", *arguments).run()


_OPTIONS = (
    "bool csc=False, bool replace=False, bool directed=True, bool disjoint=False,"
    " str temporal_strategy='uniform', bool return_edge_id=True"
)
define_opaque(
    "neighbor_sample(Tensor rowptr, Tensor col, Tensor seed, int[] num_neighbors,"
    " Tensor? node_time=None, Tensor? edge_time=None, Tensor? seed_time=None,"
    f" Tensor? edge_weight=None, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor?, int[], int[])",
    _kernel,
    is_random=True,
)
define_opaque(
    "hetero_neighbor_sample(str[] node_types, (str, str, str)[] edge_types,"
    " Dict(str, Tensor) rowptr_dict, Dict(str, Tensor) col_dict, Dict(str, Tensor) seed_dict,"
    " Dict(str, int[]) num_neighbors_dict, Dict(str, Tensor)? node_time_dict=None,"
    " Dict(str, Tensor)? edge_time_dict=None, Dict(str, Tensor)? seed_time_dict=None,"
    f" Dict(str, Tensor)? edge_weight_dict=None, {_OPTIONS})"
    " -> (Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor)?,"
    " Dict(str, int[]), Dict(str, int[]))",
    _hetero_kernel,
    is_random=True,
)
