import copy

import pytest
import torch
import torch_geometric.nn as stock
from torch.testing import assert_close
from twins import results

from pyg_lib.nn import GroupedModuleDict, report

pytestmark = pytest.mark.usefixtures("grouped_on_the_cpu")
ROWS = {"a": 3, "b": 0, "c": 7, "d": 1, "e": 4, "f": 2}
LAYERS = {
    "Linear": lambda: torch.nn.Linear(4, 3),
    "PyG's Linear": lambda: stock.Linear(4, 3, bias=False),
    "LayerNorm": lambda: torch.nn.LayerNorm(4, eps=0.1),
    "LayerNorm without bias": lambda: torch.nn.LayerNorm(4, bias=False),
    "LayerNorm without weights": lambda: torch.nn.LayerNorm(4, elementwise_affine=False),
    "PyG's LayerNorm": lambda: stock.LayerNorm(4, mode="node"),
}


class Loop(torch.nn.ModuleDict):
    def forward(self, xs):
        return {key: self[key](x) for key, x in xs.items()}


def pair(make, device):
    loop = Loop({key: make() for key in ROWS}).to(device, torch.float64)
    for parameter in loop.parameters():
        torch.nn.init.normal_(parameter)
    return loop, GroupedModuleDict(copy.deepcopy(loop))


@pytest.fixture
def xs(features):
    return {key: features(ROWS[key], 4) for key in "fcabe"}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("keys", ["fcabe", "ca"])
def test_it_gives_the_results_of_the_loop(device, xs, name, keys, order):
    def read(out):
        return [out[key].mul_(2) for key in keys]

    loop, grouped = pair(LAYERS[name], device)
    found = results(grouped, (xs,), read=read, order=order)
    assert_close(found, results(loop, (xs,), read=read, order=order))
    assert list(found[0]) == list(xs)
    assert report(grouped)[0].fused


def test_it_shares_the_layers():
    layers = torch.nn.ModuleDict({key: torch.nn.Linear(2, 2) for key in ROWS})
    grouped = GroupedModuleDict(layers)
    assert list(map(id, grouped.parameters())) == list(map(id, layers.parameters()))
    assert list(grouped.state_dict()) == list(layers.state_dict())


@pytest.mark.parametrize("make", [lambda: stock.LayerNorm(4), lambda: torch.nn.BatchNorm1d(4)])
def test_statistics_over_rows_stay_with_their_type(device, xs, make):
    del xs["b"]
    loop, grouped = pair(make, device)
    assert_close(results(grouped, (xs,)), results(loop, (xs,)))
    assert not report(grouped)[0].fused


def test_a_hooked_layer_runs_beside_the_group(device, xs):
    models = pair(LAYERS["Linear"], device)
    for model in models:
        model["a"].register_forward_hook(lambda _, inputs, out: -out)
    assert_close(*(results(model, (xs,)) for model in models))
    assert report(models[1])[0].fused


@pytest.mark.parametrize("name", ["Linear", "LayerNorm"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast(device, xs, name, dtype):
    xs = {key: x.to(dtype) for key, x in xs.items()}
    with torch.autocast(device.type, torch.bfloat16):
        outs = [model.float()(xs) for model in pair(LAYERS[name], device)]
    assert_close(*outs, atol=0.05, rtol=0.02)


@pytest.mark.parametrize("name", ["Linear", "LayerNorm"])
def test_frozen_layers_and_weights_that_are_no_parameters(device, xs, name):
    models, xs = pair(LAYERS[name], device), {key: x.detach() for key, x in xs.items()}
    for model in models:
        model["c"].requires_grad_(False)
        weight = model["a"].weight.detach() * 2
        del model["a"].weight
        model["a"].weight = weight
        assert not model(xs)["c"].requires_grad
    assert_close(*(results(model, (xs,)) for model in models))


def test_a_key_without_a_layer(device, xs):
    with pytest.raises(KeyError, match=r"GroupedModuleDict: 'x_dict' .* but it has \['z'\]"):
        pair(LAYERS["Linear"], device)[1](xs | {"z": xs["a"]})
