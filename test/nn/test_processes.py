"""Layers and plans that are built in one process and run in others."""

import copy
import io
import os
import pickle
from pathlib import Path

import cloudpickle
import pytest
import torch
import torch_geometric.nn as stock
import workers
from oracle import random_edges
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import OptTensor

import pyg_lib
from pyg_lib import nn
from pyg_lib.ops import RelationPlan, TypePlan
from pyg_lib.optim import Muon

pytestmark = pytest.mark.slow

KEYS = [f"type{i}" for i in range(9)]  # Even without one, enough for a grouped call.
RELATIONS = [(KEYS[0], f"to{i}", KEYS[0]) for i in range(3)]


def features(rows):
    return torch.randn(rows, 4, dtype=torch.float64)


def typed_rows(types=3, rows=10):
    return features(rows), torch.randperm(rows) % types


def keyed_rows(types=3, rows=10):
    return ({key: features(rows) for key in KEYS[3 - types :]},)


def graph(types=3, rows=10):
    return features(10), *random_edges(4 * rows, types, (10, 10))


def planned_rows(types=3, rows=10):
    x, row_types = typed_rows(types, rows)
    return x, TypePlan(row_types, 3)


def planned_graph(types=3, rows=10):
    x, *edges = graph(types, rows)
    return x, RelationPlan(*edges, 3, size=(10, 10))


def keyed_graph(types=3, rows=10):
    edges = {relation: torch.randint(10, (2, 4 * rows)) for relation in RELATIONS[:types]}
    return {KEYS[0]: features(10)}, edges


CASES = {
    "HeteroLinear": (lambda: stock.HeteroLinear(4, 2, 3), typed_rows),
    "TypePlan": (lambda: stock.HeteroLinear(4, 2, 3), planned_rows),
    "HeteroDictLinear": (lambda: stock.HeteroDictLinear(4, 2, KEYS), keyed_rows),
    "RGCNConv": (lambda: stock.RGCNConv(4, 2, 3), graph),
    "RelationPlan": (lambda: stock.RGCNConv(4, 2, 3), planned_graph),
    "bases": (lambda: stock.RGCNConv(4, 2, 3, num_bases=2), graph),
    "blocks": (lambda: stock.RGCNConv(4, 2, 3, num_blocks=2), graph),
    "loop": (lambda: stock.RGCNConv(4, 2, 3, aggr="max"), graph),
    "cached": (lambda: nn.RGCNConv(4, 2, 3, cached=True), graph),
    "HGTConv": (lambda: stock.HGTConv(4, 4, (KEYS[:1], RELATIONS), heads=2), keyed_graph),
}


def build(case):
    """The layer, and the function that draws its inputs."""
    make, draw = CASES[case]
    return nn.accelerate(make()).double(), draw


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("case", CASES)
def test_copies_train_as_the_original(spawned, device, case):
    layer, draw = build(case)
    inputs = draw()
    workers.step(layer, inputs, device)
    job = layer, inputs, device
    copies = copy.deepcopy(job), pickle.loads(pickle.dumps(job)), saved_and_loaded(job)
    results = [*(workers.step(*each) for each in copies), *spawned(workers.step, job)]
    assert_close(results, [workers.step(*job)] * 4)


def test_a_worker_finds_its_own_device_and_kernels(spawned, device):
    layer, draw = build("cached")
    inputs, kernels = draw(), pyg_lib.backend(device)
    with pyg_lib.config.override(backend="reference"):
        expected = workers.step(layer, inputs, "cpu")
        assert spawned(pyg_lib.backend, [device]) == [kernels]
        (result,) = spawned(workers.step, [layer, inputs, device])
    assert result[0].device == device
    assert_close(result, expected, check_device=False)


def test_a_layer_that_has_left_the_gpu_pickles_nothing_on_it(gpu):
    layer, draw = build("cached")
    workers.step(layer, draw(), gpu)
    assert pickle.loads(pickle.dumps(layer.cpu()))._cached_plan.device.type == "cpu"


@pytest.mark.parametrize("make_optimizer", [torch.optim.Adam, Muon])
def test_an_optimizer_goes_on_in_a_worker(spawned, device, make_optimizer):
    layer = nn.RGCNConv(4, 2, 3, bias=False).to(device, torch.float64)
    job = layer, graph(), device, make_optimizer(layer.parameters())
    workers.step(*job)
    assert_close(spawned(workers.step, job), [workers.step(*job)])


@pytest.mark.parametrize("case", ["HeteroLinear", "HeteroDictLinear"])
def test_a_lazy_layer_takes_its_size_in_a_worker(spawned, device, case):
    layer = nn.accelerate(getattr(stock, case)(-1, 2, 3 if case == "HeteroLinear" else KEYS))
    # torch pickles a lazy parameter without its dtype.
    inputs = tree_map_only(Tensor, lambda x: x.float() if x.dim() == 2 else x, CASES[case][1]())
    ((value, _, state, _),) = spawned(workers.step, [layer, inputs, device])
    sized = build(case)[0].float()
    sized.load_state_dict(state)
    assert_close(value, workers.step(sized, inputs, device)[0])


@pytest.mark.parametrize("case", ["HeteroLinear", "HeteroDictLinear", "RGCNConv", "loop", "cached"])
def test_a_subclass_made_at_run_time(spawned, device, case):
    layer, draw = build(case)
    scale = torch.rand(()).item()

    class Scaled(type(layer)):
        def forward(self, *inputs):
            out = super().forward(*inputs)
            return [scale * y for y in out.values()] if isinstance(out, dict) else scale * out

    options = {"loop": {"aggr": "max"}, "cached": {"cached": True}}.get(case, {})
    job = Scaled(4, 2, getattr(layer, "types", 3), **options).double(), draw(), device
    expected = workers.step(*job)
    assert_close(spawned(workers.step, job), [expected])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_subclass_keeps_its_own_messages(spawned, device, monkeypatch):
    class Squaring(nn.RGCNConv):
        def message(self, x_j: Tensor, edge_type_ptr: OptTensor) -> Tensor:
            return x_j.square()

    class StockSquaring(stock.RGCNConv):
        message = Squaring.message

    monkeypatch.setattr("torch_geometric.backend.use_segment_matmul", False)
    layer, twin, inputs = Squaring(4, 2, 3).double(), StockSquaring(4, 2, 3).double(), graph()
    twin.load_state_dict(layer.state_dict())
    expected = workers.step(twin, inputs, device)
    assert_close(spawned(workers.step, [layer, inputs, device]), [expected])
    assert_close(workers.step(layer, inputs, device), expected)
    assert_close(workers.step_scripted(layer, inputs, device), expected)


@pytest.mark.parametrize(
    ("switch", "values"), [("explain", [True, False]), ("decomposed_layers", [2])]
)
def test_a_pickle_names_no_generated_module(spawned, device, switch, values):
    layer, draw = build("loop")
    for value in values:
        setattr(layer, switch, value)
    # The shared worker may have generated the same module by now, and would not miss it.
    assert b"RGCNConv_propagate" not in cloudpickle.dumps(layer)
    job = layer, draw(), device
    assert_close(spawned(workers.step, job), [workers.step(*job)])


@pytest.mark.parametrize("case", ["HeteroLinear", "RGCNConv", "loop"])
def test_a_worker_can_script_what_it_receives(spawned, device, case):
    layer, draw = build(case)
    job = layer, draw(), device
    assert_close(spawned(workers.step_scripted, job), [workers.step(*job)])


def test_layers_pickled_by_version_1_0_still_open(device):
    cases = torch.load(Path(__file__).parents[1] / "data" / "layers_1_0.pt", weights_only=False)
    kinds = [nn.HeteroLinear, nn.HeteroDictLinear, nn.RGCNConv, nn.RGCNConv]
    assert [type(layer) for layer, _, _ in cases] == kinds
    for layer, inputs, expected in cases:
        assert_close(layer.to(device)(*workers.to(device, inputs)), expected, check_device=False)
        if getattr(layer, "cached", False):  # Its stored plan must not serve other edges.
            inputs[2].zero_()
            out, layer.cached = layer(*workers.to(device, inputs)), False
            assert_close(out, layer(*workers.to(device, inputs)))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_plans_are_built_in_loader_workers(device, start):
    (x, edge_index, edge_type), node_type = graph(), torch.randint(3, (11,))
    data = Data(torch.cat([x, x[:1]]), edge_index, edge_type=edge_type, node_type=node_type)
    loader = NeighborLoader(
        data,
        num_neighbors=[3, 3],
        batch_size=5,
        transform=workers.add_plans,
        num_workers=1,
        multiprocessing_context=start,
        pin_memory=device.type == "cuda",
        timeout=120,
    )
    conv, linear = (build(case)[0].to(device) for case in ("RGCNConv", "HeteroLinear"))
    batches = [batch.to(device) for batch in loader]
    assert [batch.plan.num_edges > 0 for batch in batches] == [True, True, False]
    for batch in batches:
        assert batch.planned_by != os.getpid()
        assert_close(conv(batch.x, batch.plan), conv(batch.x, batch.edge_index, batch.edge_type))
        assert_close(linear(batch.x, batch.type_plan), linear(batch.x, batch.node_type))


@pytest.mark.parametrize("absent", ["nothing", "a type", "everything"])
@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_the_gradients_of_one_process(spawned, device, case, absent):
    layer, draw = build(case)
    shares = (
        draw(),
        draw(types=2 if absent == "a type" else 3, rows=0 if absent == "everything" else 7),
    )
    # These two have parameters of their own for each key, which a missing key leaves unused.
    has_unused = absent == "a type" and case in ("HeteroDictLinear", "HGTConv")
    options = {"find_unused_parameters": has_unused}
    results = spawned(
        workers.averaged_gradients, *([layer, each, device, options] for each in shares)
    )

    layer.to(device)
    for share in shares:
        (workers.loss(layer, workers.to(device, share)) / 2).backward()
    assert_close(results, [workers.gradients(layer)] * 2)
