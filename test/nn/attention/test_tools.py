"""The attention layers under torch's transforms and compilers."""

import pytest
import torch
import torch_geometric.nn as stock
from attention_layers import GATS, WEIGHTS, C, D, E, H, K, N, each_gat, each_layer, out_and_weights
from torch.testing import assert_close
from twins import results, twins

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:The usage of `scatter")


@pytest.mark.slow
@each_layer
def test_function_transforms(layers, features, graph, name):
    edge_index, x = graph(), features(N, K).detach()
    found = [
        (
            torch.func.jacrev(lambda x, layer=layer: layer(x, edge_index))(x),
            torch.func.jvp(lambda x, layer=layer: layer(x, edge_index), (x,), (x.cos(),)),
            torch.func.vmap(lambda x, layer=layer: layer(x, edge_index))(torch.stack([x, 2 * x])),
        )
        for layer in layers(name)
    ]
    assert_close(*found)


@pytest.mark.slow
@each_layer
def test_options_compile_whole(layers, features, graph, name):
    torch.compiler.reset()
    reference, fused = layers(name, (K, 2), edge_dim=D, aggr="mean", concat=False, dropout=0.3)
    fused.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = (features(N, K), features(7, 2)), graph(N, 7), features(E, D)
    found, expected = (results(m, inputs, WEIGHTS, out_and_weights) for m in (fused, reference))
    assert_close(found, expected)
    assert fused(*inputs).isfinite().all()
    assert_close(results(fused.eval(), inputs), results(reference.eval(), inputs))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_transformer_returns_weights(layers, features, graph):
    class Both(torch.nn.Module):
        def __init__(self, conv):
            super().__init__()
            self.conv = conv

        def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
            _, (_, weights) = self.conv(x, edge_index, return_attention_weights=True)
            return self.conv(x, edge_index), weights

    inputs = features(N, K), graph()
    reference, fused = map(Both, layers("TransformerConv"))
    assert_close(torch.jit.script(fused)(*inputs), reference(*inputs))


@each_layer
def test_the_gradient_by_the_returned_weights(layers, features, graph, name):
    inputs, found = (features(N, K), graph(), features(E, D)), []
    for layer in layers(name, edge_dim=D, aggr="mean", dropout=0.3):
        out, weights = out_and_weights(layer.eval()(*inputs, **WEIGHTS))
        found.append(torch.autograd.grad(out.sin().sum(), weights))
    assert_close(*found)


@pytest.mark.slow
@each_gat
def test_a_compiled_edge_network_sees_pygs_rows(device, features, graph, name):
    torch.compiler.reset()
    layer = getattr(stock, name)(K, C, H, edge_dim=D)
    layer.lin_edge = torch.nn.Sequential(layer.lin_edge, torch.nn.BatchNorm1d(H * C))
    reference, fused = twins(layer, device)
    fused.compile(fullgraph=True, backend="aot_eager")
    inputs = features(N, K), graph(), features(E, D)
    assert_close(results(fused, inputs), results(reference, inputs))


@each_layer
def test_gradients_for_a_batch_of_graphs(layers, features, graph, name):
    def gradients(layer):
        def loss(parameters, *inputs):
            return torch.func.functional_call(layer, parameters, inputs).sin().sum()

        each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))
        return each(dict(layer.named_parameters()), x, graphs)

    x, graphs = features(3, N, K), torch.stack([graph() for _ in range(3)])
    options = {"add_self_loops": False} if name in GATS else {}
    assert_close(*map(gradients, layers(name, **options)))
