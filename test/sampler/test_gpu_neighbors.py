"""The GPU's neighbour sampler against the CPU's, and what only it can get wrong."""

import pytest
import torch
from graphs import as_lists, skewed_graph

from pyg_lib._kernels.cuda import neighbors
from pyg_lib.sampler import hetero_neighbor_sample, neighbor_sample
from pyg_lib.sampler._prepared import Csc, PreparedGraph

SIZES = {"a": 900, "b": 40, "c": 3000}
TYPES = [(src, "to", dst) for src, dst in ["ab", "ba", "ac", "cc", "cb", "ca"]]


def moved(value, device):
    if isinstance(value, dict):
        return {key: moved(each, device) for key, each in value.items()}
    return value.to(device) if torch.is_tensor(value) else value


def same_on_both(gpu, function, **arguments):
    """The sample, once both devices have taken it from one seed."""
    samples = []
    for device in "cpu", gpu:
        torch.manual_seed(5)
        samples.append(as_lists(function(**moved(arguments, device))))
    assert samples[0] == samples[1]
    return samples[0]


def typed_graph(dtype=torch.int64):
    """Each node's edges are sorted by target."""
    rowptr, col = {}, {}
    for key in TYPES:
        rowptr[key], targets = skewed_graph(SIZES[key[0]], 300, targets=SIZES[key[2]])
        shift = torch.repeat_interleave(rowptr[key].diff()) * 3000
        col[key] = (targets + shift).sort().values - shift
    return moved(rowptr, dtype), moved(col, dtype)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("mode", ["plain", "int32", "disjoint", "induced", "node_time", "last"])
def test_one_seed_gives_the_sample_of_the_cpu(gpu, mode, replace):
    dtype = torch.int32 if mode == "int32" else torch.int64
    rowptr, col = typed_graph(dtype)
    seeds = moved({"c": torch.randint(3000, (50,)), "a": torch.randint(900, (9,)).repeat(2)}, dtype)
    timed = {"disjoint": True, "seed_time_dict": {key: ids + 0.5 for key, ids in seeds.items()}}
    options = {
        "disjoint": {"disjoint": True},
        "induced": {"directed": False},
        "node_time": {"node_time_dict": {key: torch.arange(SIZES[key]) for key in "ac"}, **timed},
        "last": {"edge_time_dict": col, "temporal_strategy": "last", **timed},
    }.get(mode, {})
    fanouts = {key: [[5, 0, -1][i % 3], 3, i % 3] for i, key in enumerate(TYPES)}
    sample = same_on_both(
        gpu, hetero_neighbor_sample, rowptr_dict=rowptr, col_dict=col, seed_dict=seeds,
        num_neighbors_dict=fanouts, replace=replace, **options,
    )  # fmt: skip
    assert sum(map(len, sample[0].values())) > 2000


@pytest.mark.parametrize("k", [17, 128, 129, 16_385, 39_999])
def test_large_subsets_are_those_of_the_cpu(gpu, k):
    graph = {"rowptr": torch.tensor([0, 40_000, 40_130]), "col": torch.arange(40_130) % 2}
    edges = same_on_both(gpu, neighbor_sample, **graph, seed=torch.arange(2), num_neighbors=[k])[3]
    assert len(set(edges)) == k + min(k, 130)


@pytest.mark.parametrize("fanouts", [[-1, 2], [10**15, 4], [30, 5, 2]])
def test_a_sample_that_outgrows_its_room_is_taken_again(gpu, monkeypatch, fanouts):
    monkeypatch.setattr(neighbors, "_FIRST_ROOM", 10)
    rowptr, col = skewed_graph(3000, 100)
    arguments = {"rowptr": rowptr, "col": col, "seed": col[:300], "num_neighbors": fanouts}
    assert len(same_on_both(gpu, neighbor_sample, **arguments, disjoint=True)[0]) > 5000


def test_a_scan_spans_many_tiles_in_each_block(gpu):
    rowptr, col = skewed_graph(300_000, 20)
    arguments = {"rowptr": rowptr, "col": col, "seed": torch.arange(280_000), "num_neighbors": [3]}
    assert len(same_on_both(gpu, neighbor_sample, **arguments)[0]) > 300_000


def test_weights_of_several_relations_stay_apart(gpu):
    rowptr, col = typed_graph()
    weights = {key: torch.randn(len(col[key])).relu() for key in TYPES[1:5]}
    sample = same_on_both(
        gpu, hetero_neighbor_sample, rowptr_dict=rowptr, col_dict=col, edge_weight_dict=weights,
        seed_dict={key: torch.arange(40) for key in SIZES},
        num_neighbors_dict={key: [-1] for key in TYPES},
    )  # fmt: skip
    assert all(sample[3].values())


def test_many_weighted_draws_are_distinct_and_sorted(gpu):
    weight = torch.randn(5000, device=gpu).relu()
    rowptr = torch.tensor([0, 5000], device=gpu)
    zeros = rowptr[:1].expand(5000)
    edges = neighbor_sample(rowptr, zeros, zeros[:3], [300], edge_weight=weight)[3].view(3, 300)
    assert (edges.diff() > 0).all()
    assert weight[edges].all()


def test_a_late_edge_is_refused_where_the_probes_of_a_hub_miss_it(gpu):
    rowptr, time = torch.tensor([0, 9000], device=gpu), torch.arange(9000, device=gpu)
    time[2] = 10**6
    zeros = rowptr[:1].expand(9000)
    with pytest.raises(RuntimeError, match="non-sorted temporal neighborhood: 1000000 before 3"):
        neighbor_sample(rowptr, zeros, zeros[:1], [-1], None, time, time[-1:], disjoint=True)


def test_launches_do_not_grow_with_the_edge_types(gpu):
    rowptr, col = (part.int() for part in skewed_graph(100, 20, gpu))

    def launches(count):
        types = [("v", str(i), "v") for i in range(count)]
        graph = dict.fromkeys(types, rowptr), dict.fromkeys(types, col)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            hetero_neighbor_sample(*graph, {"v": col[:9]}, {key: [3, 3] for key in types})
            torch.cuda.synchronize()
        return sum(event.device_type.name == "CUDA" for event in profile.events())

    assert launches(2) == launches(300) > 0


def test_a_batch_starts_without_waiting_and_finishes_on_any_stream(gpu):
    rowptr, col = skewed_graph(3000, 100, gpu)
    graph = PreparedGraph("Loader", {"v": 3000}, {("v", "to", "v"): Csc(rowptr, col, [5, -1])})
    seeds = {"v": torch.arange(200)}
    expected = as_lists(graph.start(seeds, None, 7).finish()[:])
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        pending = graph.start(seeds, None, 7)
        graph.start(seeds, None, 8)  # Dropped while it is queued.
        assert not side.query()
    assert as_lists(pending.finish()[:]) == expected
