import subprocess
import sys
from types import ModuleType

import pytest
import torch
from graphs import skewed_graph
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub
from torch_geometric.loader import ClusterData, ClusterLoader

from pyg_lib.partition import metis
from pyg_lib.sampler import _metis

needs_pymetis = pytest.mark.skipif(not _metis.is_installed(), reason="needs pymetis")

# The directed ring 0→1→…→7→0.
RING = torch.arange(9), torch.arange(1, 9) % 8


def groups(parts):
    return sorted((parts == part).nonzero().flatten().tolist() for part in parts.unique())


@needs_pymetis
@pytest.mark.parametrize("recursive", [False, True])
def test_directions_loops_and_repeated_edges_do_no_harm(device, recursive):
    # Each node points twice at itself and at every later node of its own parity.
    rows = [list(range(node, 40, 2)) * 2 for node in range(40)]
    rowptr = torch.tensor([0, *map(len, rows)], device=device).cumsum(0).int()
    col = torch.tensor([node for row in rows for node in row], device=device)
    parts = torch.jit.script(metis)(rowptr, col, 2, recursive=recursive)
    assert groups(parts) == [list(range(0, 40, 2)), list(range(1, 40, 2))]
    assert (parts.dtype, parts.device) == (torch.int64, device)


@needs_pymetis
def test_light_edges_are_cut():
    weight = torch.tensor([9, 0, 9, 9, 9, 1, 9, 9])
    assert groups(metis(*RING, 2, None, weight, True)) == [[0, 1, 6, 7], [2, 3, 4, 5]]


@needs_pymetis
def test_node_weights_are_balanced():
    weight = torch.tensor([7, 1, 1, 1, 1, 1, 1, 1])
    assert groups(metis(*RING, 2, weight, None, True)) == [[0], list(range(1, 8))]


@needs_pymetis
def test_the_result_repeats_under_any_seed():
    torch.manual_seed(0)
    graph = skewed_graph(1000, 30)
    parts = metis(*graph, 10)
    assert torch.equal(parts, metis(*graph, 10))
    assert parts.bincount(minlength=10).sub(100).abs().max() <= 5


@needs_pymetis
def test_graphs_with_nothing_to_cut():
    none = torch.tensor([], dtype=torch.int64)
    assert metis(*RING, 1).tolist() == [0] * 8
    assert metis(*RING, 20).tolist() == list(range(8))
    assert metis(torch.tensor([0]), none, 2).tolist() == []
    assert metis(torch.tensor([0] * 7), none, 2).bincount().tolist() == [3, 3]


@needs_pymetis
def test_cluster_data():
    triangles = torch.tensor([[0, 2, 4, 1, 3, 5], [2, 4, 0, 3, 5, 1]])
    clusters = ClusterData(Data(x=torch.arange(6), edge_index=triangles), num_parts=2, log=False)
    assert sorted(sorted(part.x.tolist()) for part in clusters) == [[0, 2, 4], [1, 3, 5]]


@needs_pymetis
@pytest.mark.parametrize("recursive", [False, True])
def test_the_karate_club_in_seven_parts(recursive):
    clusters = ClusterData(KarateClub()[0], num_parts=7, recursive=recursive, log=False)
    assert sorted(batch.num_nodes for batch in ClusterLoader(clusters)) == [4, 5, 5, 5, 5, 5, 5]


WEIGHTS = {
    "equal": torch.ones(34),
    "one_heavy": torch.tensor([1000] + [1] * 33),
    "doubling": 2 ** (torch.arange(34) % 20),
    "mostly_zero": torch.arange(34) % 16 == 0,
}


@needs_pymetis
@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_no_part_is_empty(device, weights, recursive):
    source, col = KarateClub()[0].edge_index.to(device)
    rowptr = torch.searchsorted(source, torch.arange(35, device=device))
    for count in range(1, 35):
        parts = metis(rowptr, col, count, WEIGHTS[weights].long().to(device), None, recursive)
        assert parts.unique().tolist() == list(range(count))


@needs_pymetis
def test_a_heavy_node_leaves_the_others_balanced():
    ring = torch.arange(31), torch.arange(1, 31) % 30
    parts = metis(*ring, 4, torch.tensor([1000] + [1] * 29), recursive=True)
    assert sorted(parts.bincount().tolist()) == [1, 9, 10, 10]


@needs_pymetis
def test_the_count_may_be_a_tensor():
    assert metis(*RING, torch.tensor([0, 1]).max() + 1).bincount().tolist() == [4, 4]
    with pytest.raises(TypeError, match=r"metis: 'num_partitions' must be an integer, .* 2\.5"):
        metis(*RING, 2.5)


@needs_pymetis
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_partitions": 0}, "'num_partitions' must be at least 1, but it is 0"),
        ({"col": RING[1] + 1}, "'col' .* holds 8"),
        ({"rowptr": RING[0] * 2}, "'rowptr' .* node 4 the edges from 8 to 10"),
        ({"node_weight": RING[0]}, "'node_weight' must have 8 entries, but it has 9"),
        ({"edge_weight": -RING[1]}, "'edge_weight' must not be negative, but it holds -7"),
        ({"edge_weight": RING[1] << 60}, "'edge_weight' must add up to at most"),
        ({"edge_weight": RING[1] / 2}, "'edge_weight' must hold integers"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(RuntimeError, match=f"^metis: {message}"):
        metis(**{"rowptr": RING[0], "col": RING[1], "num_partitions": 2, **arguments})


@pytest.mark.parametrize(
    ("name", "module"),
    [("pymetis", None), ("pymetis", ModuleType("pymetis")), ("numpy", None)],
    ids=["no pymetis", "old pymetis", "no numpy"],
)
def test_what_metis_lacks_is_named(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, name, module)
    assert not _metis.is_installed()
    with pytest.raises(ImportError, match=r"needs NumPy and pymetis 2025\.2\.1 or newer"):
        metis(*RING, 2)


@pytest.mark.slow
def test_pyg_is_not_promised_a_metis_that_cannot_run(tmp_path):
    (tmp_path / "pymetis.py").write_text("def part_graph(): ...")
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from torch_geometric import typing; "
        "print(typing.WITH_PYG_LIB, typing.WITH_METIS)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"True", b"False"]
