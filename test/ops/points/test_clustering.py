import math

import pytest
import torch
from oracle import offsets, raises
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import GridSampling

import pyg_lib
from pyg_lib.ops import graclus_cluster, grid_cluster


def test_grid_cells(device):
    pos = torch.tensor([[0, 0], [2.5, 0], [0, 1.5]], device=device)
    size = pos.new_ones(2)
    assert grid_cluster(pos, size).tolist() == [0, 2, 3]
    assert grid_cluster(pos, size.long(), end=pos.new_tensor([9, 9])).tolist() == [0, 2, 10]
    assert grid_cluster(pos, size, start=pos.new_tensor([1.5, 0])).tolist() == [4, 1, 8]
    assert grid_cluster(pos[:, 0], size[:1]).tolist() == [0, 2, 0]
    assert pos.tolist() == [[0, 0], [2.5, 0], [0, 1.5]]


def test_points_outside_the_grid_get_cells_of_their_own(device):
    pos = torch.tensor([[0.5, 0.5], [0.5, 1.5], [2.5, 0.5], [2.7, 0.7], [-0.5, 0.5], [-0.5, 1.5]])
    pos, size = pos.to(device), torch.ones(2, device=device)
    cells = grid_cluster(pos, size, 0 * size, 1.9 * size).tolist()
    assert cells[:2] == [0, 2]
    assert cells[2] == cells[3]
    assert len(set(cells[2:]) - set(range(4))) == 3


def test_grid_sampling_keeps_an_outlier_apart_from_the_next_example(device):
    clouds = [Data(pos=torch.tensor(pos, device=device)) for pos in ([[0.5], [2.5]], [[0.25]])]
    sampled = GridSampling(1.0, start=0.0, end=1.9)(Batch.from_data_list(clouds))
    found = zip(sampled.batch.tolist(), sampled.pos[:, 0].tolist(), strict=True)
    assert sorted(found) == [(0, 0.5), (0, 2.5), (1, 0.25)]


def test_grid_ids_are_exact_beyond_float32(device):
    pos = torch.randint(100_000, (50, 3), device=device)
    pos[0], pos[1] = 0, 99_999
    expected = [x + y * 10**5 + z * 10**10 for x, y, z in pos.tolist()]
    assert grid_cluster(pos.float(), torch.ones(3, device=device)).tolist() == expected


def test_grid_errors(device):
    pos = torch.eye(2, device=device)
    with raises("grid_cluster: 'size' must be positive, but it is [1.0, 0.0]"):
        grid_cluster(pos, pos[0])
    with raises("'start' must have shape [axes] with axes = 2, but it has shape [1]"):
        grid_cluster(pos, pos[0] + 1, pos[0, :1])
    for scale in 1e10, math.nan:
        with raises("the grid must be finite, with fewer than 2**63 cells"):
            grid_cluster(pos * scale, pos[0] + 1)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_matching_is_maximal(anywhere, is_weighted):
    adjacent = torch.rand(200, 200, device=anywhere) < 0.01
    adjacent = adjacent | adjacent.T | torch.eye(200, dtype=torch.bool, device=anywhere)
    row, col = adjacent.nonzero().T
    rowptr = offsets(adjacent.sum(1).tolist(), anywhere, torch.int32)
    weight = torch.rand(len(col), device=anywhere, requires_grad=True) if is_weighted else None
    torch.manual_seed(1)
    cluster = graclus_cluster(rowptr, col, weight)

    nodes, sizes = torch.arange(200, device=anywhere), cluster.bincount()[cluster]
    assert sizes.max() == 2
    assert (cluster <= nodes).all()
    assert torch.equal(cluster[cluster], cluster)
    assert adjacent[nodes, cluster].all()
    assert not ((sizes[row] == 1) & (sizes[col] == 1) & (row != col)).any()
    assert not torch.equal(graclus_cluster(rowptr, col, weight), cluster)
    torch.manual_seed(1)
    assert torch.equal(graclus_cluster(rowptr, col, weight), cluster)


@pytest.mark.parametrize(
    ("weights", "choice"),
    [
        (None, 0),
        ([1, 3, 2], 1),
        ([2, 2, 1], 1),
        ([-1, 0, math.nan], 1),
        ([-1, -2, -3], None),
        ([0.0, -0.0, -1], 1),
        ([1, -0.0, 0.5], 0),
    ],
)
def test_whom_a_node_chooses(anywhere, weights, choice):
    """The centre of each star gets its favourite, unless that has had its turn before."""
    stars = 200
    rowptr = offsets([3, 0, 0, 0] * stars, anywhere)
    nodes = torch.arange(4 * stars, device=anywhere).view(-1, 4)
    weight = weights and torch.tensor(weights * stars, device=anywhere)
    joined = graclus_cluster(rowptr, nodes[:, 1:].flatten(), weight).view(-1, 4) != nodes
    votes = joined[:, 1:].sum(0)
    assert (int(votes.argmax()) if votes.any() else None) == choice


@pytest.mark.parametrize("shape", ["random", "hub", "path", "clique"])
def test_cuda_matches_the_pairs_of_the_reference(cuda, shape):
    nodes = torch.arange(60 if shape == "clique" else 20_000, device=cuda)
    ends = {
        "random": lambda: torch.randint(len(nodes), (2, 3 * len(nodes)), device=cuda),
        "hub": lambda: torch.stack([nodes * 0, nodes]),
        "path": lambda: torch.stack([nodes[:-1], nodes[1:]]),
        "clique": lambda: torch.combinations(nodes).T,
    }[shape]()
    row, col = ends if shape == "random" else torch.cat([ends, ends.flip(0)], dim=1)
    rowptr = offsets(row.bincount(minlength=len(nodes)).tolist(), cuda)
    col = col[row.argsort(stable=True)]
    odd = torch.tensor([0, 1, 1, -1, math.nan, math.inf], device=cuda)
    for weight in None, col, odd[torch.randint_like(col, len(odd))]:
        torch.manual_seed(1)
        cluster = graclus_cluster(rowptr, col, weight)
        with pyg_lib.config.override(backend="reference"):
            torch.manual_seed(1)
            assert torch.equal(cluster, graclus_cluster(rowptr, col, weight))


def test_graclus_errors(device):
    rowptr, col = offsets([1, 1], device), torch.tensor([1, 0], device=device)
    with raises("graclus_cluster: 'col' must lie in [0, 2), but col[0] is 2"):
        graclus_cluster(rowptr, col + 1)
    with raises("'rowptr' must end at the number of rows of 'col' (1), but it ends at 2"):
        graclus_cluster(rowptr, col[:1])
    with raises("'rowptr' must be non-decreasing, but rowptr[1] is 3 and rowptr[2] is 2"):
        graclus_cluster(offsets([3, -1], device), col)
    with raises("'weight' must have shape [edges] with edges = 2, but it has shape [3]"):
        graclus_cluster(rowptr, col, rowptr.float())
