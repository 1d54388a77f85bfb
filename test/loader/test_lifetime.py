"""Workers, ranks, and what a loop leaves behind."""

import functools
import gc
import multiprocessing
import subprocess
import sys
import threading
import weakref
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch_geometric.loader as stock
from loader_graphs import WRITES, assert_all_same, drawn, plain_graph, typed_graph

from pyg_lib.loader import HGTLoader, LinkNeighborLoader, NeighborLoader

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


@pytest.mark.parametrize(
    "options",
    [
        {"persistent_workers": True, "prefetch_factor": 3, "pin_memory": True},
        {"filter_per_worker": False, "timeout": 60},
        {"keep_on_host": ["edge_index", "x"]},
        {"keep_on_host": ["edge_index"], "multiprocessing_context": "spawn"},
    ],
    ids=["persistent", "unfiltered", "host", "spawned"],
)
def test_workers(device, options):
    data = typed_graph()
    expected = drawn(stock.NeighborLoader(data, [-1], "user", batch_size=16))
    loader = NeighborLoader(
        data, [-1], "user", batch_size=16, num_workers=1, device=device, **options
    )
    for _ in range(1 + loader.persistent_workers):
        assert_all_same(drawn(loader), expected, device)


def test_workers_pad_and_draw_anew(device):
    data = typed_graph()
    options = {"batch_size": 20, "num_workers": 1, "device": device, "pad": True}
    for loader in (
        LinkNeighborLoader(data, [2], WRITES, keep_on_host=["edge_index"], **options),
        HGTLoader(data, [5], "user", **options),
    ):
        first, second = (next(iter(loader))["item"].n_id for _ in range(2))
        assert first.shape == second.shape
        assert not torch.equal(first, second)


def test_spawned_workers_for_a_gpu_leave_the_attributes_where_they_are(monkeypatch):
    """Torch would move them to shared memory, from under the locked pages."""
    data = plain_graph()
    data.edge_index = data.edge_index.sort().values
    data.edge_time = data.edge_time.sort().values
    options = {"weight_attr": "edge_weight", "transform": functools.partial(max, data.x)}
    loaders = [
        NeighborLoader(data, [2], None, data.time, time_attr="time", **options),
        NeighborLoader(
            data, [2], None, data.time, time_attr="edge_time", is_sorted=True, **options
        ),
        LinkNeighborLoader(data, [2], None, data.edge_time, neg_sampling=("binary", 1, data.time)),
    ]
    monkeypatch.setattr("pyg_lib.loader._loader.get_spawning_popen", object)
    monkeypatch.setattr("pyg_lib.loader._placement.Placement.gpu", torch.device("cuda"))
    for loader in loaders:
        worker = ForkingPickler.loads(ForkingPickler.dumps(loader))
        assert worker.collate_fn([0, 1])().real.nodes[0] >= 2
    assert not any(data[name].is_shared() for name in ("x", "time", "edge_time", "edge_weight"))


@pytest.mark.slow
def test_a_worker_for_a_gpu_gets_its_seeds(monkeypatch):
    """Their shared memory must outlive the pickling."""
    options = {"batch_size": 7, "num_workers": 1, "multiprocessing_context": "spawn"}
    loader = NeighborLoader(plain_graph(), [2], torch.arange(7), filter_per_worker=False, **options)
    monkeypatch.setattr("pyg_lib.loader._placement.Placement.gpu", torch.device("cuda"))
    (sample,) = torch.utils.data.DataLoader.__iter__(loader)
    assert sample.batch.node_ids[:7].tolist() == list(range(7))


def test_the_package_loads_on_first_access():
    code = (
        "import sys, pyg_lib; assert 'torch_geometric' not in sys.modules; pyg_lib.loader.HGTLoader"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def leave(loader):
    for _ in loader:
        break


def fail(loader):
    for _ in loader:
        raise ValueError


def interrupt(loader):
    def interrupted(batch):
        raise KeyboardInterrupt

    loader.transform = interrupted
    list(loader)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("end", [list, leave, fail, interrupt])
def test_a_loop_leaves_nothing_behind(device, end, workers):
    def state():
        memory = torch.cuda.memory_allocated() if device.type == "cuda" else 0
        threads = [each for each in threading.enumerate() if each.name != "QueueFeederThread"]
        return set(multiprocessing.active_children()), threads, memory

    gc.collect()
    gc.disable()
    try:
        before = state()
        loader = NeighborLoader(
            typed_graph(), [3], "user", batch_size=4, device=device, num_workers=workers,
            keep_on_host=["edge_index"] * workers, filter_per_worker=False,
        )  # fmt: skip
        idle = state()
        try:
            end(loader)
        except (ValueError, KeyboardInterrupt):
            assert state()[:2] == idle[:2]  # Though the traceback lives.
        assert state() == idle
        alive = weakref.ref(loader)
        del loader
        assert alive() is None
        assert state() == before
    finally:
        gc.enable()


def test_two_ranks_share_the_seeds_and_take_the_same_steps(spawned):
    def epochs_of(rank):
        torch.manual_seed(0)
        data = plain_graph()
        torch.manual_seed(rank)
        options = {"batch_size": 5, "distributed": True}
        nodes = NeighborLoader(data, [2], torch.arange(41), shuffle=True, pad=True, **options)
        links = LinkNeighborLoader(data, [2], data.edge_index[:, :11], **options)
        epochs = [[batch.input_id for batch in loader] for loader in (nodes, nodes, links)]
        assert [len(nodes), len(links)] == [len(epochs[0]), len(epochs[2])]
        with pytest.raises(ValueError, match=r"all ranks must agree .* \[\(3, 5, .*\(4, 5, "):
            NeighborLoader(data, [2], torch.arange(3 + rank), **options)
        return epochs

    first, second = spawned(epochs_of, [0], [1])
    for mine, theirs, seeds in zip(first, second, [41, 41, 11], strict=True):
        assert list(map(len, mine)) == list(map(len, theirs))
        both = torch.cat(mine + theirs)
        assert (len(both), both.unique().tolist()) == (seeds + 1, list(range(seeds)))
    assert not torch.equal(first[0][0], first[1][0])
