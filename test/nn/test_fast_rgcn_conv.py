"""`FastRGCNConv` against PyG's, whose featureless form differs from that of `RGCNConv`."""

import pytest
import torch
from torch_geometric.nn import FastRGCNConv
from twins import assert_agree, edges, twins


@pytest.fixture
def graph(device):
    return edges(30, 9, 7, device), torch.randint(3, (30,), device=device)


@pytest.mark.parametrize("num_bases", [None, 2])
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_without_features(aggr, num_bases, device, graph):
    pair, ids = twins(FastRGCNConv(9, 4, 3, num_bases, aggr=aggr), device), torch.randperm(9)
    for x in None, ids.to(device), (None, ids[:7].to(device)):
        assert_agree(*pair, x, *graph)


def test_a_reversed_flow_takes_pygs_steps(device, features, graph):
    pair = twins(FastRGCNConv(5, 4, 3, flow="target_to_source"), device)
    assert_agree(*pair, features(9, 5), *graph, is_fused=False)


def test_a_hook_on_the_messages_still_runs(device, features, graph):
    pair = twins(FastRGCNConv(5, 4, 3), device)
    for layer in pair:
        layer.register_message_forward_hook(lambda _, inputs, out: 2 * out)
    assert_agree(*pair, features(9, 5), *graph, is_fused=False)
