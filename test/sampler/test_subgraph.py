"""The exact results of `subgraph`."""

import pytest
import torch
from graphs import COL, ROWPTR, as_lists, skewed_graph

from pyg_lib.sampler import subgraph


def test_nodes_are_numbered_as_given_and_rows_keep_their_order(tensors):
    graph = tensors(ROWPTR, COL, [2, 0, 3])
    for function in subgraph, torch.jit.script(subgraph):
        assert as_lists(function(*graph)) == ([0, 2, 3, 3], [1, 2, 0], [3, 4, 0])
    assert as_lists(subgraph(*graph, return_edge_id=False)) == ([0, 2, 3, 3], [1, 2, 0], None)


def test_no_nodes_or_no_edges(tensors):
    assert as_lists(subgraph(*tensors(ROWPTR, COL, []))) == ([0], [], [])
    assert as_lists(subgraph(*tensors(ROWPTR, COL, [3, 1]))) == ([0, 0, 0], [], [])


def test_a_random_graph(device):
    rowptr, col = skewed_graph(3000, 50, device)
    nodes = torch.randperm(3000, device=device)[:1500]
    position = {node: i for i, node in enumerate(nodes.tolist())}
    offsets, targets = rowptr.tolist(), col.tolist()
    rows = [[e for e in range(*offsets[n : n + 2]) if targets[e] in position] for n in position]
    edges = [edge for row in rows for edge in row]

    out = subgraph(rowptr.int(), col.int(), nodes.int())
    assert out[0].diff().tolist() == list(map(len, rows))
    assert as_lists(out[1:]) == ([position[targets[edge]] for edge in edges], edges)
    assert {(part.dtype, part.device) for part in out} == {(torch.int32, device)}


def test_shape_function(tensors):
    torch.library.opcheck(torch.ops.pyg.subgraph.default, (*tensors(ROWPTR, COL, [2, 0]), True))


@pytest.mark.parametrize(
    ("col", "nodes", "message"),
    [
        (COL, [2, 0, 2], "'nodes' must be distinct, but it holds 2 more than once"),
        (COL, [4], r"'nodes' must hold node ids in \[0, 4\), but it holds 4"),
        ([2, 9, 2, 0, 3], [0], "'col' .* holds 9"),
        ([2], [0], "'rowptr' .* from 0 to 2"),
    ],
)
def test_bad_input(tensors, col, nodes, message):
    with pytest.raises(RuntimeError, match=f"^subgraph: {message}"):
        subgraph(*tensors(ROWPTR, col, nodes))


def test_offsets_that_fall_between_the_nodes_cannot_wrap_around(device):
    rowptr = torch.tensor([0, 100, 0, 100], dtype=torch.int8, device=device)
    with pytest.raises(
        RuntimeError, match=r"^subgraph: 'rowptr' must be non-decreasing, .* 200 overlapping"
    ):
        subgraph(rowptr, rowptr.new_zeros(100), rowptr.new_tensor([0, 2]))
