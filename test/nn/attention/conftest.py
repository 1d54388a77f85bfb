"""An attention layer beside its stock twin, and a graph for it."""

import pytest
import torch_geometric.nn as stock
from attention_layers import C, E, H, K, N
from twins import edges, twins


@pytest.fixture
def layers(device):
    def make(name, width=K, **options):
        return twins(getattr(stock, name)(width, C, **{"heads": H} | options), device)

    return make


@pytest.fixture
def graph(device):
    """With loops, two of them at one node."""

    def draw(sources=N, destinations=N):
        edge_index = edges(E, sources, destinations, device)
        edge_index[:, 5:8] = edge_index.new_tensor([1, 1, 4])
        return edge_index

    return draw
