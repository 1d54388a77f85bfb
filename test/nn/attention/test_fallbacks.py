"""An attention layer that is watched or changed runs PyG's steps."""

import pytest
import torch
import torch_geometric.nn as stock
from attention_layers import GATS, NAMES, C, D, E, H, K, N, each_layer
from torch.testing import assert_close
from twins import assert_agree

import pyg_lib
from pyg_lib.nn import report

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:The usage of `scatter")


def double(_, inputs, out):
    return 2 * out


WATCHERS = {
    "message hook": lambda layer: layer.register_message_forward_hook(double),
    "edge_update hook": lambda layer: layer.register_edge_update_forward_hook(double),
    "edge_update pre-hook": lambda layer: layer.register_edge_update_forward_pre_hook(
        lambda *_: None
    ),
    "edge_update": lambda layer: setattr(
        layer, "edge_update", lambda **given: 2 * type(layer).edge_update(layer, **given)
    ),
    "edge_updater": lambda layer: setattr(
        layer, "edge_updater", lambda *a, **k: 2 * type(layer).edge_updater(layer, *a, **k)
    ),
}


@pytest.mark.parametrize("watcher", WATCHERS)
def test_a_watched_layer_takes_pygs_steps(layers, features, graph, watcher):
    for name in NAMES:
        pair = layers(name)
        for layer in pair:
            WATCHERS[watcher](layer)
        assert_agree(*pair, features(N, K), graph(), is_fused=False)
        assert ("hooks" if "hook" in watcher else "replaced") in report(pair[1])[0].why


@each_layer
@pytest.mark.parametrize("is_pair", [False, True])
def test_inner_layers_see_pygs_calls(layers, features, graph, name, is_pair):
    pair = layers(name, edge_dim=D, **{"residual" if name in GATS else "beta": True})
    calls = [], []
    for layer, own in zip(pair, calls, strict=True):
        for linear in layer.children():
            if isinstance(linear, stock.Linear):
                linear.register_forward_hook(double)
                linear.register_forward_pre_hook(lambda _, inputs, own=own: own.append(inputs))
    x = features(N, K)
    assert_agree(*pair, (x, x) if is_pair else x, graph(), features(E, D))
    assert_close(*calls)


@each_layer
def test_what_no_kernel_takes_stays_right(device, features, graph, name):
    pair = [
        getattr(home, name)(K, C, H, aggr="max").to(device).double() for home in (stock, pyg_lib.nn)
    ]
    pair[1].load_state_dict(pair[0].state_dict())
    assert_agree(*pair, features(N, K), graph(), is_fused=False)
    assert report(pair[1])[0].cure == "Use sum or mean"


@pytest.mark.slow
def test_a_subclass_of_ours_keeps_its_edge_update(device, features, graph):
    def uniform(base):
        class Uniform(base):
            def edge_update(self, alpha_j):
                return torch.ones_like(alpha_j)

        return Uniform(K, C, H).to(device, torch.float64)

    pair = uniform(stock.GATConv), uniform(pyg_lib.nn.GATConv)
    pair[1].load_state_dict(pair[0].state_dict())
    assert_agree(*pair, features(N, K), graph(), is_fused=False)


def test_raw_edge_features_of_a_transformer_stay_right(layers, features, graph):
    inputs = features(N, K), graph(), features(E, H, C)
    assert_agree(*layers("TransformerConv"), *inputs, is_fused=False)
