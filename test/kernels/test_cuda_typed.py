"""`typed_matmul` and `relational_matmul` on streams, in graphs and within their memory."""

import subprocess
import sys
import warnings
from contextlib import contextmanager

import pytest
import torch
from oracle import Precision, random_edges, shuffled_types, with_gradients

from pyg_lib.ops import RelationPlan, relational_matmul, typed_matmul

NODES, EDGES, TYPES, WIDTH = 40_000, 900_000, 3, 256


class Step:
    """Forward and backward of one of the ops."""

    def __init__(self, op, precision, device):
        self.types = shuffled_types([30_000, 0, 10_000], device)
        edge_index, edge_type = random_edges(EDGES, TYPES, (NODES, NODES // 8), device)
        edge_index[:, : EDGES // 4] = 7  # A hub.
        self.plan = RelationPlan(edge_index, edge_type, TYPES, size=(NODES, NODES))
        last = (TYPES, WIDTH) if op is typed_matmul else (EDGES,)
        shapes = (NODES, WIDTH), (TYPES, WIDTH, WIDTH), last
        self.leaves = [(precision.randn(*s, device=device) / 64).requires_grad_() for s in shapes]
        self.grad = precision.randn(NODES, WIDTH, device=device) / 64
        structure = self.types if op is typed_matmul else self.plan
        self.function = lambda x, *rest: op(x, structure, *rest)

    def __call__(self):
        return with_gradients(self.function, self.leaves, self.grad)


@pytest.fixture(params=[typed_matmul, relational_matmul])
def step(request, cuda, precision):
    return Step(request.param, precision, cuda)


@contextmanager
def synchronisations():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        caught.clear()
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_no_synchronisation_and_the_same_bits(step):
    with synchronisations() as caught:
        first, *others = [step() for _ in range(4)]
    assert not caught
    for other in others:
        assert all(map(torch.equal, first, other))


def test_planning_a_graph_synchronises_once(cuda):
    edges = random_edges(5000, 7, (300, 200), cuda)
    with synchronisations() as caught:
        RelationPlan(*edges, 7, size=(300, 200))
    assert len(caught) == 1


def test_a_graph_replays_with_new_values(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    step.types.random_(TYPES)
    step.leaves[0].detach().normal_(std=1 / 64)
    graph.replay()
    assert all(map(torch.equal, results, step()))


@pytest.mark.parametrize("op", [typed_matmul, relational_matmul])
def test_a_side_stream(cuda, op):
    step = Step(op, Precision("float32"), cuda)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # A kernel on another stream would overtake the next lines.
        step.types.random_(TYPES)
        step.leaves[0].detach().normal_()
        results = step()
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, step()))


def extra_bytes(call):
    torch.cuda.reset_peak_memory_stats()
    _results = call()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def test_typed_matmul_copies_no_rows(cuda):
    x = torch.randn(1 << 20, 128, device=cuda, requires_grad=True)
    types = shuffled_types([1 << 18] * 4, cuda)
    weight, grad = torch.randn(4, 128, 128, device=cuda, requires_grad=True), torch.randn_like(x)
    function = lambda x, weight: typed_matmul(x, types, weight)  # noqa: E731
    assert extra_bytes(lambda: with_gradients(function, [x, weight], grad)) < x.nbytes / 8


def test_relational_matmul_keeps_no_row_for_each_edge(cuda):
    step = Step(relational_matmul, Precision("float32"), cuda)
    assert extra_bytes(step) < EDGES * WIDTH * 4 / 8


def test_a_bad_type_trips_a_device_assertion(cuda):
    code = """
import torch, pyg_lib
types = torch.zeros(80_000, dtype=torch.int64, device="cuda")
types[70_001] = 2**32
pyg_lib.ops.typed_matmul(torch.ones(80_000, 8).cuda(), types, torch.ones(2, 8, 8).cuda())
torch.cuda.synchronize()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"typed_matmul: 'types' must lie in [0, 2), but types[70001] is {2**32}" in result.stdout
    assert "device-side assert" in result.stderr
