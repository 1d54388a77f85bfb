import copy
import pickle
import subprocess
import sys

import pytest
import torch
import torch_geometric.nn as stock
from oracle import raises, random_edges
from torch.testing import assert_close

from pyg_lib import nn

NODE_TYPES = [f"node{i}" for i in range(11)]
EDGE_TYPES = [(NODE_TYPES[i % 11], f"to{i}", NODE_TYPES[3 * i % 11]) for i in range(14)]


class Mine(stock.HeteroLinear):
    pass


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = stock.HeteroDictLinear({"a": 3, "b": 4}, 8)
        self.layers = torch.nn.ModuleList([stock.HeteroLinear(8, 8, 2), stock.RGCNConv(8, 2, 3)])

    def forward(self, xs, types, edge_index, edge_type):
        x = torch.cat(list(self.encode(xs).values()))
        return self.layers[1](self.layers[0](x, types).relu(), edge_index, edge_type)


def make_inputs(device):
    xs = {"a": torch.randn(12, 3, device=device), "b": torch.randn(8, 4, device=device)}
    return xs, torch.randint(2, (20,), device=device), *random_edges(90, 3, (20, 20), device)


def make_hgt(device, dtype):
    xs = {key: torch.randn(9, 16, device=device, dtype=dtype) for key in NODE_TYPES}
    edges = {key: torch.randint(9, (2, 30), device=device) for key in EDGE_TYPES}
    return stock.HGTConv(16, 16, (NODE_TYPES, EDGE_TYPES), heads=2).to(device), xs, edges


@pytest.mark.slow
def test_the_package_loads_on_first_access():
    code = (
        "import sys, pyg_lib; assert 'torch_geometric' not in sys.modules;"
        "print(pyg_lib.nn.accelerate.__name__, sys.modules['torch_geometric'].typing.WITH_SEGMM)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.split() == ["accelerate", "True"], result.stderr


def test_it_converts_in_place_and_keeps_everything_else(device):
    model, inputs = Model().to(device), make_inputs(device)
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.01), []
    model.layers[1].register_forward_hook(lambda module, *_: seen.append(type(module)))
    parameters, before = list(model.parameters()), copy.deepcopy(model.state_dict())

    assert nn.accelerate(model) is model
    kinds = [type(layer) for layer in (model.encode, *model.layers)]
    assert kinds == [nn.HeteroDictLinear, nn.HeteroLinear, nn.RGCNConv]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    model(*inputs).square().sum().backward()
    optimizer.step()
    assert seen == [nn.RGCNConv]
    assert not any(torch.equal(value, before[key]) for key, value in model.state_dict().items())


def test_checkpoints_move_both_ways(monkeypatch):
    monkeypatch.setattr("torch_geometric.backend.use_segment_matmul", False)
    first, fused, last, inputs = Model(), nn.accelerate(Model()), Model(), make_inputs("cpu")
    fused.load_state_dict(first.state_dict())
    last.load_state_dict(fused.state_dict())
    for model in fused, last, pickle.loads(pickle.dumps(fused)), copy.deepcopy(fused):
        assert_close(model(*inputs), first(*inputs))


def test_subclasses_are_left_alone_with_a_warning():
    model = torch.nn.ModuleList([Mine(2, 2, 2), stock.AGNNConv()])
    with pytest.warns(UserWarning, match="accelerate: found no layer to fuse in this ModuleList"):
        nn.accelerate(model)
    assert [type(layer) for layer in model] == [Mine, stock.AGNNConv]
    with raises("accelerate: 'model' must be a torch.nn.Module, but it is 3", TypeError):
        nn.accelerate(3)


@pytest.mark.filterwarnings("error")
def test_a_second_call_is_silent():
    layer = stock.HeteroLinear(2, 2, 2)
    assert type(nn.accelerate(nn.accelerate(layer))) is nn.HeteroLinear


def test_hgt_conv_in_any_order_of_its_dictionaries(as_the_loop, device):
    layer, xs, edges = make_hgt(device, torch.float64)
    backwards = [dict(reversed(given.items())) for given in (xs, edges)]
    as_the_loop(layer, xs, edges)
    as_the_loop(layer, xs, edges, fused_inputs=backwards)


def test_heat_conv(as_the_loop, device, features):
    layer = stock.HEATConv(6, 5, 3, 4, 2, edge_dim=2, edge_attr_emb_dim=3, heads=2).to(device)
    edge_index, edge_type = random_edges(60, 4, (15, 15), device)
    node_type = torch.randint(3, (15,), device=device)
    fused = as_the_loop(layer, features(15, 6), edge_index, node_type, edge_type, features(60, 2))
    assert type(fused.hetero_lin) is nn.HeteroLinear


@pytest.mark.parametrize("kind", ["layers", "hgt"])
def test_training_under_autocast(device, kind):
    if kind == "hgt":
        model, *inputs = make_hgt(device, torch.float32)
    else:
        model, inputs = Model().to(device), make_inputs(device)
    optimizer, losses = torch.optim.Adam(nn.accelerate(model).parameters(), lr=0.02), []
    for _ in range(15):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            out = model(*inputs)
        loss = torch.cat(list(out.values()) if kind == "hgt" else [out]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert {parameter.grad.dtype for parameter in model.parameters()} == {torch.float32}
