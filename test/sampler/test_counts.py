"""Whatever `operator.index` takes is a count, for the samplers, point ops, splines and Muon."""

import numpy as np
import pytest
import torch
from graphs import COL, ROWPTR, as_lists

from pyg_lib import classes, ops, optim, sampler

GRAPH, SEED, X = (torch.tensor(ROWPTR), torch.tensor(COL)), torch.tensor([0, 2]), torch.eye(4) / 2
TYPE = "v", "to", "v"


class Two:
    def __index__(self):
        return 2


def typed(key):
    return [{key: part} for part in GRAPH]


def muon_step(steps):
    weight = torch.nn.Parameter(X.clone())
    weight.grad = X
    optim.Muon([weight], ns_steps=steps).step()
    return weight


CALLS = {
    "knn": lambda n: ops.knn(X, X, n, num_workers=n),
    "radius": lambda n: ops.radius(X, X, 9.0, max_num_neighbors=n),
    "spline_basis": lambda n: ops.spline_basis(X[:, :2], SEED + 3, SEED > 0, n),
    "random_walk": lambda n: sampler.random_walk(*GRAPH, SEED, n),
    "edge_sample": lambda n: sampler.edge_sample(SEED, GRAPH[0], n),
    "neighbor_sample": lambda n: sampler.neighbor_sample(*GRAPH, SEED, [n, n]),
    "hetero_neighbor_sample": lambda n: sampler.hetero_neighbor_sample(
        *typed(TYPE), {"v": SEED}, {TYPE: [n]}
    ),
    "HeteroNeighborSampler": lambda n: classes.HeteroNeighborSampler(
        ["v"], [TYPE], *typed("v__to__v"), None, None, None
    ).sample({"v__to__v": [n]}, {"v": SEED}, None, False, "uniform", True),
    "CPUHashMap": lambda n: classes.CPUHashMap(SEED, n).get(SEED),
    "Muon": muon_step,
}


@pytest.mark.parametrize(
    "two",
    [np.int8(2), torch.tensor(2), torch.tensor([2]), Two()],
    ids=["numpy", "scalar", "vector", "own"],
)
@pytest.mark.parametrize("op", CALLS)
def test_anything_with_an_index_is_a_count(op, two):
    def result(count):
        torch.manual_seed(0)
        return as_lists(CALLS[op](count))

    assert result(two) == result(2)


@pytest.mark.parametrize("op", CALLS)
def test_a_fraction_is_no_count(op):
    with pytest.raises((TypeError, ValueError), match=f"^{op}: '.*' must be an integer"):
        CALLS[op](torch.tensor(2.5))
