"""The four ops of `torch_geometric.distributed`."""

import numpy as np
import pytest
import torch
from graphs import COL, ROWPTR, as_lists, skewed_graph

from pyg_lib.sampler import neighbor_sample

ops = torch.ops.pyg
BUYS, BY = ("u", "buys", "i"), ("i", "by", "u")


@pytest.fixture
def one_hop(tensors):
    def call(seed, k, col=COL, **options):
        *graph, options = tensors(ROWPTR, col, seed, options)
        return as_lists(ops.dist_neighbor_sample(*graph, k, **options))

    return call


@pytest.fixture
def merge(tensors):
    def call(**changes):
        arguments = {
            "node_ids": [[5, 8], [6, 7, 1, 2, 3], []],
            "edge_ids": [[40], [10, 11, 12], []],
            "cumsum_neighbors_per_node": [[1, 2], list(np.array([2, 4, 5])), []],
            "partition_ids": [1, 0, 1],
            "partition_orders": [0, 0, 1],
            "num_partitions": 3,
            "num_neighbors": -1,
            "batch": [4, 5, 6],
            "disjoint": True,
        } | changes
        for name in "node_ids", "edge_ids":
            arguments[name] = tensors(*arguments[name])
        (arguments["batch"],) = tensors(arguments["batch"])
        return as_lists(ops.merge_sampler_outputs(**arguments))

    return call


@pytest.fixture
def relabel(tensors):
    def call(seed=(1, 0), found=(2, 2, 1, 0, 3), counts=(1, 2, 2), batch=None, **options):
        seed, found, batch = tensors(list(seed), list(found), batch)
        return as_lists(ops.relabel_neighborhood(seed, found, counts, 4, batch, **options))

    return call


@pytest.fixture
def hetero_relabel(tensors):
    def call(seed, found, buys, by, batch=None, **options):
        seed, found, batch = tensors(seed, found, batch)
        counts = {"u__buys__i": buys, "i__by__u": by}
        out = ops.hetero_relabel_neighborhood(
            ["u", "i"], [BUYS, BY], seed, found, counts, {"u": 9, "i": 9}, batch, **options
        )
        return [list(part.values()) for part in as_lists(out)]

    return call


@pytest.mark.parametrize("csc", [False, True])
def test_one_hop_keeps_repeats(one_hop, csc):
    assert one_hop([1, 0], -1, csc=csc) == ([1, 0, 2, 2, 1], [2, 0, 1], [2, 3, 5])
    assert one_hop([3, 1], 2, csc=csc, replace=True) == ([3, 1, 2, 2], [2, 2], [2, 2, 4])
    assert one_hop([], 2, csc=csc) == ([], [], [0])


def test_neighbours_may_lie_beyond_the_pointer(one_hop):
    assert one_hop([0], -1, col=[70, 80, 0, 0, 0])[0] == [0, 70, 80]


def test_one_hop_by_time_or_weight(one_hop):
    timed = one_hop([0, 0], 2, disjoint=True, node_time=[5, 7, 3, 9])
    assert timed == ([[0, 0], [1, 0], [0, 2], [1, 2]], [0, 0], [2, 3, 4])
    options = {"edge_time": [1, 4, 2, 3, 9], "seed_time": [5, 3], "temporal_strategy": "last"}
    assert one_hop([0, 2], 1, disjoint=True, **options)[1] == [1, 3]
    assert one_hop([0], 2, edge_weight=[0.0, 1, 1, 1, 1])[1] == [1]


def test_merge(merge):
    assert merge() == ([1, 2, 8, 3], [10, 11, 40, 12], [4, 4, 5, 6], [2, 1, 1])
    assert merge(disjoint=False, partition_ids=[0], partition_orders=[0]) == ([8], [40], None, [1])
    assert merge(partition_ids=[], partition_orders=[], batch=[]) == ([], [], [], [])


def test_relabel(relabel):
    assert relabel() == ([0, 1, 1, 2, 2], [2, 2, 0, 1, 3])
    assert relabel(csc=True) == ([2, 2, 0, 1, 3], [0, 1, 1, 2, 2])
    assert relabel(batch=[0, 1, 1, 0, 0], disjoint=True)[1] == [2, 3, 4, 5, 6]
    assert relabel([], [], []) == ([], [])


def test_hetero_relabel(hetero_relabel):
    found = {"i": [1], "u": [0, 1]}
    assert hetero_relabel({"u": [1]}, found, [[1], []], [[], [2]]) == [[[0], [0, 0]], [[0], [1, 0]]]
    reverse = hetero_relabel({"u": [1]}, found, [[], [2]], [[1], []], csc=True)
    assert reverse == [[[1, 0], [0]], [[0, 0], [0]]]


def test_subgraphs_are_numbered_through_the_seeds(hetero_relabel):
    seeds, found, batch = {"i": [4], "u": [7]}, {"i": [4, 4], "u": [7]}, {"i": [1, 0], "u": [1]}
    _, col = hetero_relabel(seeds, found, [[2]], [[1]], batch, disjoint=True)
    assert col == [[1, 0], [0]]


def test_the_longest_count_list_advances_the_expanded_nodes(tensors):
    types = [("v", "a", "v"), ("v", "b", "v")]
    counts = {"v__a__v": [[1], [1]], "v__b__v": [[0, 0, 1], [0, 1]]}
    seed, found = tensors({"v": [0, 1]}, {"v": [5, 6, 7, 5]})
    out = ops.hetero_relabel_neighborhood(["v"], types, seed, found, counts, {"v": 8})
    assert as_lists(out) == (
        {"v__a__v": [0, 3], "v__b__v": [2, 4]},
        {"v__a__v": [2, 4], "v__b__v": [3, 2]},
    )


@pytest.mark.parametrize("disjoint", [False, True])
def test_the_stages_add_up_to_the_local_sampler(device, disjoint):
    rowptr, col = (part.int() for part in skewed_graph(2000, 40, device))
    seeds = col[:300]
    row, target, nodes, edges, per_hop, _ = neighbor_sample(
        rowptr, col, seeds, [-1, -1], disjoint=disjoint
    )
    subgraphs, nodes = nodes.unbind(1) if disjoint else (nodes, nodes)

    hops = []
    for batch, frontier in zip(subgraphs.split(per_hop)[:2], nodes.split(per_hop), strict=False):
        home = frontier % 3
        parts = [ops.dist_neighbor_sample(rowptr, col, frontier[home == i], -1) for i in range(3)]
        order = (
            torch.nn.functional.one_hot(home.long()).cumsum(0).gather(1, home.long()[:, None]) - 1
        )
        places = home.tolist(), order.flatten().tolist()
        hops.append(
            ops.merge_sampler_outputs(*zip(*parts, strict=True), *places, 3, -1, batch, True)
        )
    found, edge_ids, batch = (torch.cat([hop[i] for hop in hops]) for i in range(3))
    out = ops.relabel_neighborhood(
        seeds, found, hops[0][3] + hops[1][3], 2000, batch, False, disjoint
    )
    assert as_lists((*out, edge_ids)) == as_lists((row, target, edges))
    assert {part.dtype for part in (*out, edge_ids)} == {torch.int32}


def test_shape_function(tensors):
    arguments = *tensors([1, 0], [2, 2, 1]), [1, 2], 4
    torch.library.opcheck(ops.relabel_neighborhood.default, arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": [4]}, "'seed' .* holds 4"),
        ({"col": [-1] * 5}, "'col' .* holds -1"),
        ({"node_time": [0] * 4}, "'node_time' needs disjoint subgraphs"),
        ({"directed": False}, "'directed' must be True"),
    ],
)
def test_a_bad_hop(one_hop, arguments, message):
    with pytest.raises(RuntimeError, match=f"^dist_neighbor_sample: {message}"):
        one_hop(**{"seed": [0], "k": 2, **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_partitions": 2}, r"'node_ids', .* their lengths are \[3, 3, 3\]"),
        ({"partition_ids": [1, 3, 1]}, r"'partition_ids' must be in \[0, 3\), but it holds 3"),
        ({"partition_ids": [1, 2, 1]}, r"'partition_orders' .* partition 2 \(0\), but it holds 0"),
        ({"partition_orders": [0, 0, -1]}, "'partition_orders' .* holds -1"),
        ({"partition_orders": [0]}, "'partition_orders' must be as long as"),
        ({"edge_ids": [[40], [10], []]}, r"'cumsum_neighbors_per_node\[1\]' .* it is \[2, 4, 5\]"),
        (
            {"cumsum_neighbors_per_node": [[1, 3], [2, 4, 5], []]},
            r"'cumsum.*\[0\]' must be non-decreasing",
        ),
        (
            {"cumsum_neighbors_per_node": [[1, 2], [2, 9, 5], []]},
            r"'cumsum.*\[1\]' must be non-decreasing",
        ),
        (
            {"cumsum_neighbors_per_node": [[1, 2], [2, 2**63 - 1, -2, 5], []]},
            r"'cumsum.*\[1\]' must be non-decreasing",
        ),
        ({"batch": None}, r"'batch' must have an entry for each seed \(3\), but it is missing"),
    ],
)
def test_a_bad_merge(merge, arguments, message):
    with pytest.raises(RuntimeError, match=f"^merge_sampler_outputs: {message}"):
        merge(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": [1, 2]}, r"'num_sampled_neighbors_per_node' .* \(5\), but it adds up to 3"),
        ({"counts": [-1, 4, 2]}, "'num_sampled_neighbors_per_node' .* holds -1"),
        ({"counts": [1, 2, 0, 0, 2]}, "'num_sampled.* the 4 sampled nodes, but .* to node 4"),
        ({"counts": [10**6] * 10**6, "found": [0] * 10**6}, "'num_sampled.* to 1000000000000"),
        ({"found": [2, 2, 1, 0, 4]}, "'sampled_nodes_with_duplicates' .* holds 4"),
        ({"disjoint": True}, "'disjoint' needs 'batch'"),
        ({"disjoint": True, "batch": [0]}, "'batch' must be as long as"),
        ({"disjoint": True, "batch": [2] * 5}, r"'batch' must hold subgraphs in \[0, 2\)"),
    ],
)
def test_a_bad_relabel(relabel, arguments, message):
    with pytest.raises(RuntimeError, match=f"^relabel_neighborhood: {message}"):
        relabel(**arguments)


def test_a_bad_hetero_relabel(hetero_relabel):
    with pytest.raises(RuntimeError, match=r"duplicates_dict' must have every node type.*'i'"):
        hetero_relabel({"u": [1]}, {"u": []}, [[]], [[]])
    with pytest.raises(RuntimeError, match="per_node_dict' must have lists of one length"):
        hetero_relabel({"u": [1]}, {"u": [], "i": []}, [[]], [[], []])
