"""`neighbor_sample`, `hetero_neighbor_sample` and their ops."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments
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
        num_neighbors: For each hop, the most distinct edges to draw per node. A negative number
            takes each edge once, also with `replace`.
        node_time: [N]. At every hop, only neighbours no later than their seed's time are followed.
            Needs `disjoint`, and each node's edges stored in ascending time.
        edge_time: [E], the same for edges, in place of `node_time`. Needs `seed_time` too.
        seed_time: [S], the time of each seed, by default its `node_time`. Times may have any
            real dtypes, and are compared exactly.
        edge_weight: [E]. Edges are drawn in proportion to it, with or without times. Under no
            option is one of weight 0 returned.
        csc: Swaps `row` and `col` in the result, for a graph stored by columns.
        replace: Draws exactly that many edges, with replacement, from each node that has one.
        directed: If false, returns all edges among the sampled nodes, not only those followed.
        disjoint: Grows a separate subgraph from each seed.
        temporal_strategy: `"uniform"` draws from all edges in time, and `"last"` from the latest
            `num_neighbors` of them.
        return_edge_id: If false, `edge_id` is `None`.

    Returns:
        `(row, col, node_id, edge_id, nodes_per_hop, edges_per_hop)`. `node_id` holds the seeds and
        then the other nodes as they were found; with `disjoint`, as rows (seed position, node).
        `row` and `col` are the positions in it of each edge's expanded node and of its neighbour.
        `edge_id` holds positions in the given `col`, by hop and then by expanded node. The counts
        are of the seeds and each hop's new nodes, and of each hop's edges.

    Raises:
        RuntimeError: For a bad id, offset, weight or order of times that it reads. Also for times
            without what they need, and for `seed_time` or `"last"` without times.

    Examples:
        >>> rowptr, col = torch.tensor([0, 2, 3, 5, 5]), torch.tensor([2, 1, 2, 0, 3])
        >>> sample = neighbor_sample(rowptr, col, torch.tensor([1, 0]), num_neighbors=[-1, -1])
        >>> sample[:2]
        (tensor([0, 1, 1, 2, 2]), tensor([2, 2, 0, 1, 3]))
        >>> sample[2:]
        (tensor([1, 0, 2, 3]), tensor([2, 0, 1, 3, 4]), [2, 1, 1], [3, 2])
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

    Raises:
        RuntimeError: As for `neighbor_sample`, and if `col_dict` or the fan-outs lack an edge type,
            the lists of fan-outs differ in length, or a key looks misspelt.

    Examples:
        >>> buys = "user", "buys", "item"
        >>> graph = {buys: torch.tensor([0, 1, 3])}, {buys: torch.tensor([5, 7, 6])}
        >>> seeds = {"user": torch.tensor([1])}
        >>> row, col, node_id, *_ = hetero_neighbor_sample(*graph, seeds, {buys: [-1]})
        >>> row[buys], col[buys], node_id["item"]
        (tensor([0, 0]), tensor([0, 1]), tensor([7, 6]))
    """
    edge_types = {key_of(edge_type): edge_type for edge_type in rowptr_dict}
    # The op is told the node types. Here only the edge types can vouch for those of the seeds.
    ends = dict.fromkeys(end for edge_type in rowptr_dict for end in edge_type[::2])
    check = Arguments("hetero_neighbor_sample", torch.device("cpu"), hetero=True)
    check.no_stray_keys("seed", seed_dict, ends)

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
