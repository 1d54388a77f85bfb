"""`RGCNConv(cached=True)` sorts a graph once, and is right on any other."""

import copy
import pickle
from unittest import mock

import pytest
import torch
import torch_geometric.nn
from oracle import random_edges
from torch.testing import assert_close
from torch_geometric import EdgeIndex

from pyg_lib import nn
from pyg_lib.ops._graph.pairs import FindPairs

NODES, RELATIONS = 20, 5


class Problem:
    def __init__(self, device, **options):
        self.uncached = nn.RGCNConv(8, 6, RELATIONS, **options).to(device)
        self.layer = copy.deepcopy(self.uncached)
        self.layer.cached = True
        self.x = torch.randn(NODES, 8, device=device)
        self.edges = random_edges(150, RELATIONS, (NODES, NODES), device)

    def sorts(self, *inputs, layer=None):
        """How often a call sorts. Its result must be right."""
        inputs = inputs or (self.x, *self.edges)
        with mock.patch.object(FindPairs, "run", autospec=True, side_effect=FindPairs.run) as run:
            out = (self.layer if layer is None else layer)(*inputs)
        assert_close(out, self.uncached(*inputs))
        return run.call_count


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_equal_edges_are_sorted_once(device, flow):
    problem = Problem(device, flow=flow)
    x, (edge_index, edge_type) = problem.x, problem.edges
    assert [problem.sorts(), problem.sorts()] == [1, 0]
    assert problem.sorts(x, edge_index.int(), edge_type.byte()) == 0
    assert problem.sorts(x, EdgeIndex(edge_index), edge_type) == 0
    for twin in copy.deepcopy(problem.layer), pickle.loads(pickle.dumps(problem.layer)):
        assert problem.sorts(layer=twin) == 0
    assert set(problem.layer.state_dict()) == {"weight", "root", "bias"}
    problem.layer.reset_parameters()
    problem.uncached.load_state_dict(problem.layer.state_dict())
    assert problem.sorts() == 1


def test_accelerate_keeps_the_setting():
    layer = torch_geometric.nn.RGCNConv(8, 6, RELATIONS)
    layer.cached = True
    assert nn.accelerate(layer).cached


def test_nothing_is_cached_unless_asked(device):
    problem = Problem(device)
    assert [problem.sorts(layer=problem.uncached) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("row", range(3))
def test_an_edit_that_torch_does_not_count(device, row, inference):
    with torch.inference_mode(inference):
        problem = Problem(device)
        problem.sorts()
        ids = [*problem.edges[0].data, problem.edges[1].data][row]
        ids[77] = (ids[77] + 1) % RELATIONS
        assert [problem.sorts(), problem.sorts()] == [1, 0]


def test_other_graphs(device):
    problem = Problem(device)
    x, (edge_index, edge_type) = problem.x, problem.edges
    factors = torch.rand(150, device=device)
    for inputs in [
        (x, edge_index, edge_type),
        (x, edge_index.flip(1), edge_type.flip(0), factors),  # Only their order differs.
        (x, edge_index.flip(0), edge_type),
        (x, edge_index[:, 1:], edge_type[1:]),
        (torch.cat([x, x]), edge_index[:, 1:], edge_type[1:]),
        (x, edge_index[:, :0], edge_type[:0]),
    ]:
        assert [problem.sorts(*inputs), problem.sorts(*inputs)] == [1, 0]


def test_a_plan_from_inference_mode_or_the_cpu_serves_training(device):
    problem = Problem(device)
    with torch.inference_mode():
        problem.layer(problem.x, *problem.edges)
    for place in "cpu", device:
        problem.layer.to(place)
        problem.layer(
            *(tensor.to(place) for tensor in (problem.x, *problem.edges))
        ).sum().backward()
    assert problem.sorts() == 0


def test_a_transform_leaves_nothing_in_the_cache(device):
    problem = Problem(device)
    for _ in range(2):
        gradients = [
            torch.func.grad(lambda x, layer=layer: layer(x, *problem.edges).sin().sum())(problem.x)
            for layer in (problem.layer, problem.uncached)
        ]
        assert_close(*gradients)
        problem.sorts(layer=pickle.loads(pickle.dumps(problem.layer)))
        problem.sorts()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled(device, compiler):
    problem = Problem(device)
    compiled = compiler(problem.layer)
    problem.sorts(layer=compiled)
    assert problem.sorts(layer=compiled) == 0
    problem.edges[1].data.zero_()
    assert problem.sorts(layer=compiled) == 1


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_cuda_graph_captures_it(gpu, compiled):
    torch.compiler.reset()
    problem, graph = Problem(gpu), torch.cuda.CUDAGraph()
    layer = torch.compile(problem.layer, fullgraph=True) if compiled else problem.layer
    with torch.no_grad():
        for _ in range(2):
            layer(problem.x, *problem.edges)
        with torch.cuda.graph(graph):
            out = layer(problem.x, *problem.edges)
        for _ in range(3):  # These would take the memory of a plan that only the layer kept.
            problem.sorts(problem.x, *random_edges(150, RELATIONS, (NODES, NODES), gpu))
    problem.x.normal_()
    graph.replay()
    assert_close(out, problem.uncached(problem.x, *problem.edges))
