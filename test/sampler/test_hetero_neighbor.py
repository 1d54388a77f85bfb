"""What `hetero_neighbor_sample` adds to the rules of `neighbor_sample`."""

import pytest
import torch
from graphs import as_lists
from torch_geometric import Index
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader

from pyg_lib.sampler import hetero_neighbor_sample

BUYS, BY, LIKES = ("u", "buys", "i"), ("i", "by", "u"), ("u", "likes", "i")
GRAPH = {"rowptr": {BUYS: [0, 2, 3], BY: [0, 1, 3]}, "col": {BUYS: [1, 0, 1], BY: [0, 0, 1]}}


@pytest.fixture
def sample(tensors):
    """`hetero_neighbor_sample` from lists to lists, with the arguments' `_dict` left off."""

    def call(seed, fanouts, **arguments):
        arguments = {**GRAPH, "seed": seed, **arguments}
        if isinstance(fanouts, list):
            fanouts = dict.fromkeys(arguments["rowptr"], fanouts)
        for name in [name for name, value in arguments.items() if isinstance(value, dict)]:
            (arguments[f"{name}_dict"],) = tensors(arguments.pop(name))
        return as_lists(hetero_neighbor_sample(num_neighbors_dict=fanouts, **arguments))

    return call


def test_two_hops(sample):
    assert sample({"u": [1]}, [-1, -1]) == (
        {BUYS: [0], BY: [0, 0]},
        {BUYS: [0], BY: [1, 0]},
        {"u": [1, 0], "i": [1]},
        {BUYS: [2], BY: [1, 2]},
        {"u": [1, 0, 1], "i": [0, 1, 0]},
        {BUYS: [1, 0], BY: [0, 2]},
    )


def test_csc_expands_the_destination(sample):
    row, col, nodes, edges, *_ = sample({"i": [0]}, [-1], csc=True, return_edge_id=False)
    assert (row, col) == ({BUYS: [0, 1], BY: []}, {BUYS: [0, 0], BY: []})
    assert (nodes, edges) == ({"u": [1, 0], "i": [0]}, None)


def test_relations_number_their_shared_type_in_order(sample):
    graph = {"rowptr": {LIKES: [0, 2], BUYS: [0, 2]}, "col": {BUYS: [5, 7], LIKES: [7, 9]}}
    _, col, nodes, *_ = sample({"u": [0]}, [-1], **graph)
    assert (col, nodes["i"]) == ({LIKES: [0, 1], BUYS: [2, 0]}, [7, 9, 5])


def test_each_relation_has_its_own_fanouts(sample):
    assert sample({"u": [0], "i": [1]}, {BUYS: [1], BY: [0]})[5] == {BUYS: [1], BY: [0]}


def test_subgraphs_are_numbered_in_the_order_of_the_seeds(sample):
    nodes = sample({"i": [0, 0], "u": [1]}, [-1], disjoint=True)[2]
    assert nodes == {"i": [[0, 0], [1, 0], [2, 1]], "u": [[2, 1], [0, 0], [1, 0]]}


def test_unused_types_are_present_and_empty(sample):
    none, zeros = {BUYS: [], BY: []}, {BUYS: [0], BY: [0]}
    assert sample({}, [2]) == (
        none,
        none,
        {"u": [], "i": []},
        none,
        {"u": [0, 0], "i": [0, 0]},
        zeros,
    )
    seeds = {"alone": [7], "u": [], "i": []}
    assert sample(seeds, [2])[2] == seeds

    out = sample({"u": [1]}, [2], rowptr={BUYS: [0, 0, 0], BY: [0]}, col=none)
    assert out == (none, none, {"u": [1], "i": []}, none, {"u": [1, 0], "i": [0, 0]}, zeros)


def test_no_edge_types(sample):
    out = sample({"u": [3, 1]}, [], rowptr={}, col={})
    assert out == ({}, {}, {"u": [3, 1]}, {}, {"u": [2]}, {})


def test_node_times_constrain_the_type_being_found(sample):
    options = {"disjoint": True, "node_time": {"i": [9, 2]}, "seed_time": {"u": [5]}}
    assert sample({"u": [0]}, [-1, -1], **options)[3] == {BUYS: [0], BY: [1, 2]}


def test_edge_times_bound_each_seed_by_its_own_time(sample):
    options = {"edge_time": {BUYS: [1, 4, 2], BY: [0, 3, 6]}, "seed_time": {"u": [1], "i": [6]}}
    edges = sample({"i": [1], "u": [0]}, [-1], disjoint=True, **options)[3]
    assert edges == {BUYS: [0], BY: [1, 2]}


def test_relations_without_weights_are_uniform(sample):
    edges = sample({"u": [0]}, [2, 2], edge_weight={BUYS: [1.0, 0, 1]})[3]
    assert edges == {BUYS: [0], BY: [1, 2]}


def test_undirected(sample):
    row, col, _, edges, _, per_hop = sample({"u": [1]}, [-1], directed=False)
    assert row == col == {BUYS: [0], BY: [0]}
    assert (edges, per_hop) == ({BUYS: [2], BY: [2]}, {BUYS: [1], BY: [1]})


def test_the_op_keys_relations_by_string(device):
    rowptr, col = torch.tensor([0, 2, 3], device=device), torch.tensor([1, 0, 1], device=device)
    key = "u__buys__i"
    out = torch.ops.pyg.hetero_neighbor_sample(
        ["u", "i", "x"], [BUYS], {key: rowptr.int()}, {key: col.int()}, {"u": col[:1]}, {key: [-1]}
    )
    assert type(out) is tuple
    assert as_lists(out)[2:4] == ({"u": [1], "i": [1], "x": []}, {key: [2]})
    assert {(ids.dtype, ids.device) for ids in out[2].values()} == {(torch.int64, col.device)}


@pytest.mark.parametrize("wrap", [Index, lambda values: torch._neg_view(-values)])
def test_dictionaries_may_hold_tensors_whose_memory_is_not_their_value(tensors, wrap):
    rowptr, col, seed = tensors([0, 2, 3], [1, 0, 1], [0])
    out = hetero_neighbor_sample({BUYS: rowptr}, {BUYS: wrap(col)}, {"u": wrap(seed)}, {BUYS: [-1]})
    assert as_lists(out[2]) == {"u": [0], "i": [1, 0]}


def test_dictionaries_may_be_those_of_a_larger_graph(sample):
    weights = {BUYS: [0.0, 1, 1], BY: [1.0] * 3, LIKES: [1.0]}
    assert sample({"u": [0]}, [2], edge_weight=weights)[3] == {BUYS: [1], BY: []}


def test_pygs_loader_may_seed_a_type_without_edges():
    data = HeteroData({key: {"num_nodes": 2} for key in ("u", "i", "alone")})
    data[BUYS].edge_index = torch.tensor([[0], [1]])
    (batch,) = NeighborLoader(data, [2], input_nodes="alone", batch_size=2)
    assert batch["alone"].n_id.tolist() == [0, 1]


def test_the_op_refuses_seeds_of_an_unknown_type():
    with pytest.raises(RuntimeError, match=r"'seed_dict' .* \['u'\], but it has \['x'\]"):
        torch.ops.pyg.hetero_neighbor_sample(["u"], [], {}, {}, {"x": torch.tensor([0])}, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": {"user": [0]}}, r"'seed_dict' .* \['u', 'i'\], but it has \['user'\]"),
        ({"seed": {"u": [2]}}, r"'seed_dict\[.u.\]' .* \[0, 2\), but it holds 2"),
        ({"col": {BUYS: [1, 5, 1], BY: [0, 0, 1]}}, r"'col_dict\[.u__buys__i.\]' .* holds 5"),
        ({"col": {BUYS: [1, 0, 1]}}, r"'col_dict' .* lacks \['i__by__u'\]"),
        ({"node_time": {"item": [0]}, "disjoint": True}, r"'node_time_dict' .* has \['item'\]"),
        ({"edge_time": {LIKES: [0]}, "disjoint": True}, r"'edge_time_dict' .* \['u__likes__i'\]"),
        ({"edge_weight": {LIKES: [1.0]}}, r"'edge_weight_dict' .* has \['u__likes__i'\]"),
        ({"fanouts": {BUYS: [1]}}, r"'num_neighbors_dict' .* lacks \['i__by__u'\]"),
        (
            {"fanouts": {BUYS: [1], BY: [1, 1]}},
            "'num_neighbors_dict' must have lists of one length",
        ),
        (
            {"rowptr": {BUYS: [0, 1], LIKES: [0]}, "col": {BUYS: [0], LIKES: []}},
            r"'rowptr_dict\[.u__likes__i.\]' must cover node 0",
        ),
        (
            {"rowptr": {("u", "a__b", "i"): [0], ("u__a", "b", "i"): [0]}},
            "the edge types must differ when joined",
        ),
        (
            {"node_time": {"i": [0, 0]}, "disjoint": True},
            r"Seed time .* 'seed_time_dict\[.u.\]' is missing",
        ),
    ],
)
def test_bad_input(sample, arguments, message):
    with pytest.raises(RuntimeError, match=f"^hetero_neighbor_sample: {message}"):
        sample(**{"seed": {"u": [0]}, "fanouts": [2], **arguments})
