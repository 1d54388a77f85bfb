"""`NeighborSampler` and `HeteroNeighborSampler` of `torch.classes.pyg`."""

import pickle

import pytest
import torch
from graphs import COL, ROWPTR, as_lists

import pyg_lib  # noqa: F401


def degrees(*counts, first_target=0):
    """A relation whose edge i leads to node `first_target + i`."""
    rowptr = [sum(counts[:i]) for i in range(len(counts) + 1)]
    return rowptr, list(range(first_target, first_target + rowptr[-1]))


@pytest.fixture
def sample(tensors):
    """A pickled `HeteroNeighborSampler`, whose relations are named by their two types' letters."""

    def call(
        relations, fanouts, seeds, disjoint=False, strategy="uniform", seed_time=None, **given
    ):
        def keyed(values):
            return values and {f"{name[0]}__to__{name[1]}": each for name, each in values.items()}

        rowptr, col = ({name: pair[i] for name, pair in relations.items()} for i in range(2))
        per_type = keyed(given.get("weight")), given.get("node_time"), keyed(given.get("edge_time"))
        sampler = torch.classes.pyg.HeteroNeighborSampler(
            sorted(set("".join(relations))),
            [(name[0], "to", name[1]) for name in relations],
            *tensors(keyed(rowptr), keyed(col), *per_type),
        )
        out = pickle.loads(pickle.dumps(sampler)).sample(
            keyed(fanouts), *tensors(seeds, seed_time), disjoint, strategy, True
        )
        names = "row", "col", "node", "edge", "batch", "nodes_per_hop", "edges_per_hop"
        return {
            name: {key.replace("__to__", ""): each for key, each in part.items()}
            for name, part in zip(names, as_lists(out), strict=True)
        }

    return call


def test_the_plain_sampler(tensors):
    sampler = torch.classes.pyg.NeighborSampler(*tensors(ROWPTR, COL, None, None, None))
    sampler, (seeds,) = pickle.loads(pickle.dumps(sampler)), tensors([1, 0])
    shared = as_lists(sampler.sample([-1], seeds, None, False, "uniform", False))
    assert shared == ([0, 1, 1], [2, 2, 0], [1, 0, 2], None, [0, 0, 0], [2, 1], [3])
    disjoint = as_lists(sampler.sample([2], seeds, None, True, "uniform", True))
    assert disjoint[2:5] == ([1, 0, 2, 2, 1], [2, 0, 1], [0, 1, 0, 1, 1])


def test_the_plain_sampler_with_weights_and_times(tensors):
    *graph, seeds, bounds = tensors(
        ROWPTR, COL, [0.0, 1, 1, 1, 1], None, [1, 4, 2, 3, 9], [0, 2], [5, 5]
    )
    out = torch.classes.pyg.NeighborSampler(*graph).sample(
        [2], seeds, bounds, True, "uniform", True
    )
    assert out[3].tolist() == [1, 3]


def test_nodes_with_few_edges_go_first_and_leave_their_share(sample):
    assert sample({"ab": degrees(5, 1)}, {"ab": [3]}, {"a": [0, 1]}) == {
        "row": {"ab": [1, 0, 0, 0, 0, 0]},
        "col": {"ab": [0, 1, 2, 3, 4, 5]},
        "node": {"a": [0, 1], "b": [5, 0, 1, 2, 3, 4]},
        "edge": {"ab": [5, 0, 1, 2, 3, 4]},
        "batch": {"a": [0, 0], "b": [0] * 6},
        "nodes_per_hop": {"a": [2, 0], "b": [0, 6]},
        "edges_per_hop": {"ab": [0, 6]},
    }


def test_shares_are_rounded_down(sample):
    out = sample({"ab": degrees(9, 8, 1)}, {"ab": [2]}, {"a": [0, 1, 2]})
    assert out["row"]["ab"] == [2, 1, 1, 0, 0, 0]


def test_each_subgraph_has_its_own_budget(sample):
    out = sample({"ab": degrees(5, 1)}, {"ab": [3]}, {"a": [0, 1]}, disjoint=True)
    assert out["batch"] == {"a": [0, 1], "b": [1, 0, 0, 0]}


@pytest.mark.parametrize(
    ("fanouts", "count"), [([3, 2], 6), ([-1, 2], 2), ([3, -1], 9), ([0, 2], 0)]
)
def test_a_budget_is_the_product_of_the_fanouts(sample, fanouts, count):
    out = sample({"ab": degrees(1), "bc": degrees(9)}, {"ab": fanouts, "bc": fanouts}, {"a": [0]})
    assert out["edges_per_hop"]["bc"] == [0, 0, count]


def test_each_sequence_of_relations_has_its_own_budget(sample):
    relations = {"ab": degrees(1), "cb": degrees(1, first_target=1), "bd": degrees(20, 30)}
    fanouts = {"ab": [2, 0], "cb": [5, 0], "bd": [0, 3]}
    out = sample(relations, fanouts, {"a": [0], "c": [0]})
    assert out["row"]["bd"] == [0] * 6 + [1] * 15


def test_budgets_with_times_and_weights(sample):
    relations, seeds = {"ab": degrees(4, 3)}, {"a": [0, 1]}
    options = {"disjoint": True, "strategy": "last", "seed_time": {"a": [1, 9]}}
    times = [1, 2, 3, 4, 5, 6, 7]
    for given in {"edge_time": {"ab": times}}, {"node_time": {"b": times}}:
        assert sample(relations, {"ab": [2]}, seeds, **options, **given)["edge"]["ab"] == [0, 5, 6]
    weight = {"ab": [0.0, 1, 0, 1, 1, 0, 0]}
    assert sample(relations, {"ab": [2]}, seeds, weight=weight)["edge"]["ab"] == [4, 1, 3]


def test_bad_input(sample):
    with pytest.raises(RuntimeError, match=r"^HeteroNeighborSampler: 'seed_dict\[.a.\]'.*holds 1"):
        sample({"ab": degrees(1)}, {"ab": [1]}, {"a": [1]})
