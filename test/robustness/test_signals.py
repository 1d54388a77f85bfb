"""What a signal handler raises during a kernel reaches the caller as it is."""

import gc
import signal

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

import pyg_lib
from pyg_lib import ops, sampler


@pytest.fixture(scope="module")
def calls():
    x, nodes = torch.rand(5000, 3), torch.arange(5000)
    rowptr, col = torch.arange(5001) * 40, torch.randint(5000, (200_000,))
    data = Data(edge_index=torch.stack([col, nodes.repeat_interleave(40)]), num_nodes=5000)
    loader = NeighborLoader(data, [20, 20], batch_size=2000)
    return {
        "radius": lambda: ops.radius(x, x, 0.1),
        "knn": lambda: ops.knn(x, x, 8),
        "loader": lambda: next(iter(loader)),
        "one hop": lambda: torch.ops.pyg.dist_neighbor_sample(rowptr, col, nodes, 20),
        "edge_sample": lambda: sampler.edge_sample(col, rowptr, 1),
    }


@pytest.mark.parametrize("error", [KeyboardInterrupt(), SystemExit(3)], ids=repr)
@pytest.mark.parametrize("name", ["radius", "knn", "loader", "one hop", "edge_sample"])
def test_the_handlers_own_exception_is_raised(calls, name, error):
    def handler(*_):
        raise error

    def call_until_interrupted(delay):
        signal.setitimer(signal.ITIMER_VIRTUAL, delay)
        for _ in range(1000):
            calls[name]()

    before = signal.signal(signal.SIGVTALRM, handler)
    gc.disable()  # Its callbacks, such as that of Hypothesis, would swallow the exception.
    try:
        with pyg_lib.config.override(backend="native"):
            calls[name]()
            for milliseconds in range(1, 9):
                with pytest.raises(type(error)) as raised:
                    call_until_interrupted(milliseconds / 1000)
                assert raised.value is error
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
