"""The prepared graph that the loaders sample from."""

import pytest
import torch
from graphs import as_lists, skewed_graph

from pyg_lib.sampler._prepared import Csc, PreparedGraph, Rows

BUYS, BY = ("u", "buys", "i"), ("i", "by", "u")


@pytest.fixture
def prepare(tensors):
    """Two users and three items. No edge reaches the nodes of "x"."""

    def call(row=(0, 1, 1, 0), **options):
        buys = *tensors([0, 1, 3, 4], list(row)), [-1, -1]
        edges = {
            BUYS: Csc(*buys, order=tensors([3, 2, 1, 0])[0].int()),
            BY: Csc(*tensors([0, 2, 3], [0, 2, 1]), [2, 2]),
        }
        return PreparedGraph("Loader", {"x": 5, "u": 2, "i": 3}, edges, **options)

    return call


def test_types_lie_end_to_end(prepare, device):
    batch = prepare().start({"i": torch.tensor([2, 1])}, None, 0).finish()
    assert batch.node_ids.device == device
    assert as_lists(batch[:4]) == (
        [0, 1, 2, 1, 0],
        None,
        [0, 1, 1, 0, 1, 1, 2, 0, 1, 0, 0, 1],
        [0, 2, 1, 0, 1, 2],
    )
    assert batch[4:] == (([0, 2, 3], [3, 3]), [[0, 0, 0], [0, 2, 0], [2, 0, 1]], [[3, 0], [0, 3]])


def test_padding_edges_join_the_last_rows(prepare, tensors):
    pending = prepare(disjoint=True).start({"i": tensors([2])[0], "x": tensors([4])[0]}, None, 0)
    assert as_lists(pending.finish(Rows([1, 3, 3], [2, 4]))[:4]) == (
        [4, 0, 0, 0, 2, 0, 0],
        [1, 0, 0, 0, 0, 0, 0],
        [0, 2, 0, 2, 1, 0, 2, 2, 0, 0, 2, 2],
        [0, 0, 0, 1, 0, 0],
    )
    exact = pending.finish()
    assert as_lists(pending.finish(exact.rows)[:]) == as_lists(exact[:])
    for room in ([0, 3, 3], [2, 4]), ([1, 3, 3], [2, 1]), ([1, 1, 3], [2, 2]), ([1, 3, 2], [1, 3]):
        assert pending.finish(Rows(*room)) is None
    with pytest.raises(ValueError, match="'room' must have a size for each type"):
        pending.finish(Rows([9, 9], [9, 9]))


def test_seeds_have_their_own_times_or_those_of_their_nodes(prepare, tensors):
    node_time, seeds, late = tensors({"u": [5, 7], "i": [0, 6, 9]}, {"i": [1]}, {"i": [7.5]})
    graph = prepare(node_time=node_time, disjoint=True)
    assert graph.start(seeds, None, 0).finish().edges_per_hop == [[0, 0], [0, 0]]
    assert graph.start(seeds, late, 0).finish().edges_per_hop == [[2, 0], [0, 1]]


def test_the_key_alone_decides(device):
    rowptr, col = skewed_graph(300, 40, device)
    graph = PreparedGraph("Loader", {"v": 300}, {("v", "to", "v"): Csc(rowptr, col, [3, 3])})
    generators = [torch.get_rng_state] + [torch.cuda.get_rng_state] * (device.type == "cuda")
    before = [state() for state in generators]
    under_way = [graph.start({"v": col[:100]}, None, key) for key in (1, 2, 1)]
    first, other, again = (as_lists(each.finish()[:]) for each in reversed(under_way))
    assert first == again != other
    assert all(torch.equal(state(), old) for state, old in zip(generators, before, strict=True))


def test_induced_edges_have_the_given_ids(prepare):
    batch = prepare(directed=False).start({"i": torch.tensor([2])}, None, 0).finish()
    assert batch.edge_ids.tolist() == [0, 3, 0, 1]


@pytest.mark.parametrize(
    ("row", "seeds", "message"),
    [
        ((0, 1, 1, 2), {"i": [2]}, r"'col_dict\[.u__buys__i.\]' .* \[0, 2\), but it holds 2"),
        ((0, 1, 1, 0), {"x": [5]}, r"'seed_dict\[.x.\]' .* \[0, 5\), but it holds 5"),
        ((0, 1, 1, 0), {"y": [0]}, r"'seed_dict' .* it has \['y'\]"),
    ],
)
def test_bad_ids(prepare, tensors, row, seeds, message):
    with pytest.raises(RuntimeError, match=f"^Loader: {message}"):
        prepare(row).start(*tensors(seeds), None, 0).finish()
