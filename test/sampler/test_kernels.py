"""The native kernels against the pure-torch path, and what only they can get wrong."""

import subprocess
import sys

import pytest
import torch
from graphs import as_lists, skewed_graph

import pyg_lib
from pyg_lib._kernels import loader
from pyg_lib._kernels.reference.sampler import draw
from pyg_lib.sampler import hetero_neighbor_sample, neighbor_sample, random_walk

SIZES = {"a": 900, "b": 40, "c": 3000}
TYPES = [(src, "to", dst) for src, dst in ["ab", "ba", "ac", "cc", "cb", "ca"]]


@pytest.fixture(autouse=True)
def _native_backend():
    torch.manual_seed(0)
    with pyg_lib.config.override(backend="native"):
        yield


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("mode", ["plain", "disjoint", "weighted", "edge_time", "node_time"])
@pytest.mark.slow
def test_both_backends_agree_where_nothing_is_left_to_chance(mode, directed):
    graphs = {key: skewed_graph(SIZES[key[0]], 25, targets=SIZES[key[2]]) for key in TYPES}
    rowptr, col = ({key: graph[i] for key, graph in graphs.items()} for i in range(2))
    seeds = {"c": torch.randint(3000, (150,)), "a": torch.randint(900, (70,))}
    options = {"directed": directed, "disjoint": mode not in ("plain", "weighted")}
    fanouts = {key: [-1, 0 if key == TYPES[0] else 25, 25] for key in TYPES}
    if mode == "weighted":
        options["edge_weight_dict"] = {key: torch.randn(len(col[key])).relu() for key in TYPES[1:]}
    if mode.endswith("time"):
        for key in TYPES:  # An edge's time is its target's id, so sort each node's edges by that.
            shift = torch.repeat_interleave(rowptr[key].diff()) * 3000
            col[key] = (col[key] + shift).sort().values - shift
        times = col if mode == "edge_time" else {key: torch.arange(n) for key, n in SIZES.items()}
        options |= {f"{mode}_dict": times, "seed_time_dict": seeds, "temporal_strategy": "last"}
        fanouts = {key: [3, -1, 2] for key in TYPES}

    out = as_lists(hetero_neighbor_sample(rowptr, col, seeds, fanouts, **options))
    with pyg_lib.config.override(backend="reference"):
        assert out == as_lists(hetero_neighbor_sample(rowptr, col, seeds, fanouts, **options))
    assert sum(map(len, out[0].values())) > 2000


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("disjoint", [True, False])
def test_both_backends_agree_beside_shared_hubs(monkeypatch, disjoint, directed):
    monkeypatch.setattr(draw, "BLOCK_SIZE", 300)
    rowptr, col = skewed_graph(60, 400)
    seeds, weight = torch.randint(60, (200,)), torch.randint(4, col.shape)
    options = {"disjoint": disjoint, "directed": directed, "edge_weight": weight}
    if disjoint:
        times = torch.arange(len(col)) - rowptr[:-1].repeat_interleave(rowptr.diff())
        options |= {"edge_time": times, "seed_time": torch.randint(400, (200,))}
        options |= {"temporal_strategy": "last"}
    for fanouts in [-1], [3, 2] if disjoint else []:
        out = as_lists(neighbor_sample(rowptr, col, seeds, fanouts, **options))
        with pyg_lib.config.override(backend="reference"):
            assert out == as_lists(neighbor_sample(rowptr, col, seeds, fanouts, **options))
        assert len(out[0]) > 500 or (directed and not fanouts)


def test_ids_may_fill_what_a_key_leaves_them():
    edge_type, top = ("a", "to", "b"), (2**63 - 1) // 3 - 1
    graph = {edge_type: torch.tensor([0, 1])}, {edge_type: torch.tensor([top])}
    out = hetero_neighbor_sample(
        *graph, {"a": torch.tensor([0] * 3)}, {edge_type: [1]}, disjoint=True
    )
    assert out[2]["b"].tolist() == [[0, top], [1, top], [2, top]]


def test_an_error_on_another_thread_is_raised():
    rowptr, col = skewed_graph(20_000, 40)
    col[-1] = -5
    with pytest.raises(RuntimeError, match=r"'col' must hold node ids .* it holds -5"):
        neighbor_sample(rowptr, col, torch.arange(20_000), [-1])


@pytest.mark.parametrize(("p", "q"), [(1.0, 1.0), (0.5, 2.0), (3.0, 0.2), (0.001, 50.0)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_gpu_takes_the_walks_of_the_cpu(cuda, p, q, dtype):
    rowptr, col = (part.to(dtype) for part in skewed_graph(3000, 300))
    key = torch.tensor(2**62 + 12345, device=cuda)
    out, expected = key.new_empty(1001, 9), torch.empty(1001, 9, dtype=torch.int64)
    graph = rowptr.cuda(), col.cuda(), key.new_zeros(())
    loader.load("cuda").random_walk(*graph, col.cuda()[:1001], p, q, key, out)
    loader.load("cpu").random_walk(
        "", rowptr, "", col, 3000, "", col[:1001], p, q, int(key), expected, 1
    )
    assert torch.equal(out.cpu(), expected)


def test_each_replay_of_a_cuda_graph_walks_anew(cuda):
    rowptr, col = skewed_graph(100, 300, cuda)
    random_walk(rowptr, col, col, 5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        walks = random_walk(rowptr, col, col, 5)
    graph.replay()
    first = walks.clone()
    graph.replay()
    assert torch.equal(walks[:, 0], col)
    assert not torch.equal(walks, first)


@pytest.mark.slow
def test_a_bad_id_in_a_cuda_graph_trips_a_device_assertion(cuda):
    code = """
import torch, pyg_lib
rowptr, col, seed = (torch.tensor(part).cuda() for part in ([0, 1, 2], [1, 0], [0]))
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    pyg_lib.sampler.random_walk(rowptr, col, seed, 2)
col[0] = -4
graph.replay()
torch.cuda.synchronize()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "device-side assert" in result.stderr
